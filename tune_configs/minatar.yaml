# Needs the extra: pip install '.[minatar]'
env: MinAtar/Breakout-v1
algorithm: qr_dqn
params:
  lr: 1e-3
  hidden: [128]
  batch_size: 32
  quantiles: 32
  buffer_size: 100000
  target_every: 256
  n_step: 3
  double_q: true
  epsilon_final: 0.05
  epsilon_share: 0.2
stop: {env_steps: 250000}
