# A random search over the learning rate. Every seed gets the same four samples.
env: CartPole-v1
algorithm: flow_dqn
params:
  lr: {loguniform: [1e-4, 3e-3]}
seeds: [0, 1, 2]
stop: {env_steps: 50000}
tune: {num_samples: 4}
