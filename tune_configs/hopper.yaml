# Needs the extra: pip install '.[mujoco]'
env: Hopper-v5
algorithm: flow_sac
stop: {env_steps: 200000}
evaluation: {episodes: 30}
