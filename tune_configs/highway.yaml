# A third-party env, by module:Id. Needs: pip install highway-env
env: highway_env:highway-fast-v0
algorithm: flow_dqn
params: {gamma: 0.8, steps_per_update: 1, warmup_steps: 200, epsilon_final: 0.05}
stop: {env_steps: 5000}
evaluation: {episodes: 50, info: {crashed: last, speed: mean}}
