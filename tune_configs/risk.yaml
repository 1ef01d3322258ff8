# The risk-neutral policy takes a short, risky route, and the CVaR policy a long, safe one.
env: rayirl/TwoRoutes-v0
algorithm: flow_dqn
params:
  risk: {grid: [mean, cvar]}
stop: {env_steps: 20000}
evaluation: {episodes: 1000}
tune: {metric: eval/cvar}
