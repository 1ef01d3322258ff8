# Tuned for flow_dqn.
env: Acrobot-v1
algorithm: flow_dqn
params:
  gamma: 0.98
  lr: 2e-3
  batch_size: 128
  buffer_size: 50000
  n_step: 3
  dueling: true
  epsilon_final: 0.1
  epsilon_share: 0.12
stop: {env_steps: 100000}
