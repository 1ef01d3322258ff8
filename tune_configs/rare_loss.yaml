# What a mean hides: one action pays more on average, and loses 100 once in a hundred steps.
# `make demo` runs this. See figures/calibration.png of each trial.
env: rayirl/Plant-v0
algorithm: flow_dqn
params:
  risk: {grid: [mean, cvar]}
stop: {env_steps: 30000}
evaluation: {episodes: 2000}
