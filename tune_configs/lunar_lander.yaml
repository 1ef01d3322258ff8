# Needs the extra: pip install '.[box2d]'
env: LunarLander-v3
algorithm: flow_dqn
params:
  gamma: 0.995
  lr: 1.5e-3
  hidden: [256, 256]
  batch_size: 128
  target_every: 64
  n_step: 3
  double_q: true
  dueling: true
  epsilon_final: 0.1
  epsilon_share: 0.2
stop: {env_steps: 100000}
