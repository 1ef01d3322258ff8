# Figures 4.11, 4.12 and 4.14 of the thesis (see docs/departures.md), with the exact Cramér loss and
# with the thesis's surrogate loss.
env:
  grid:
    - rayirl/TwoEnds-v0
    - rayirl/TwoSteps-v0
    - rayirl/Bimodal-v0
    - rayirl/Trimodal-v0
    - rayirl/ShapedLake-v0
algorithm: flow_dqn
params:
  gamma: 0.9
  loss: {grid: [cramer, surrogate]}
stop: {env_steps: 20000}
tune: {metric: truth/w1}
