# CAMEO's default search, an exact sampler and the thesis's three algorithms, on a grid with pits.
env: rayirl/Gridworld-v0
env_config: {pits: [[1, 1], [2, 3], [3, 1]]}
algorithm: cameo
params:
  method: {grid: [archive, posterior, metropolis, flow, flow_curiosity]}
seeds: [0, 1]
stop: {env_steps: 2e6}
