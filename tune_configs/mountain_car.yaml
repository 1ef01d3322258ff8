# Random actions hardly ever reach the flag. Curiosity does, and figures/visited.png shows how.
env: MountainCar-v0
algorithm: flow_dqn
params: {gamma: 0.98, lr: 2e-3, n_step: 3, exploration: curiosity}
stop: {env_steps: 120000}
