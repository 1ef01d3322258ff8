# Compares every head, with the same budget, against the exact return distributions.
env: rayirl/Modes-v0
algorithm: [flow_dqn, c51, qr_dqn, iqn, dqn]
stop: {env_steps: 20000}
tune: {metric: truth/w1}
