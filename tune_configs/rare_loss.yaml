# A risk that the mean hides: the action with the best mean reward loses 100 with probability 0.01.
# `make demo` runs this. See figures/calibration.png of each trial.
env: rayirl/Plant-v0
algorithm: flow_dqn
params:
  risk: {grid: [mean, cvar]}
stop: {env_steps: 60000}
evaluation: {episodes: 2000}
