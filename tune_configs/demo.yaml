# Plots learnt return distributions against the exact ones. `make demo` runs this.
env: {grid: [rayirl/Modes-v0, FrozenLake-v1]}  # returns with up to three modes; slippery FrozenLake
algorithm: flow_dqn
params:
  gamma: 0.9
  components: {grid: [1, 8]}  # one Gaussian in each flow, or a mixture of eight
seeds: [0, 1]
stop: {env_steps: 40000}
tune: {metric: truth/w1}
