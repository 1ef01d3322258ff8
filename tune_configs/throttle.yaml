# A rare loss that grows with a continuous action. The best mean is at 1.67, and the best CVaR
# near 0.35. See figures/calibration.png of each trial.
env: rayirl/Throttle-v0
algorithm: flow_sac
params:
  risk: {grid: [mean, cvar]}
stop: {env_steps: 30000}
evaluation: {episodes: 5000}
