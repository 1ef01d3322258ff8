# The defaults solve it, and n-step returns make every head do so reliably.
env: CartPole-v1
algorithm: flow_dqn
params: {n_step: 3}
stop: {env_steps: 50000}
