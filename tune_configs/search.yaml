# Successive halving prunes the worse configurations early. Then: rayirl report search
env: CartPole-v1
algorithm: flow_dqn
params:
  lr: {grid: [3e-5, 3e-4, 3e-3, 3e-2]}
  n_step: {grid: [1, 3]}
  gamma: {grid: [0.8, 0.95, 0.99]}
seeds: [0, 1, 2]
stop: {env_steps: 20000}
tune: {scheduler: asha}
