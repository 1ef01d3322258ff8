# Return distributions on the slippery lake, drawn over the exact ones. `make demo` runs this.
env: FrozenLake-v1
env_config: {is_slippery: true}
algorithm: flow_dqn
params:
  gamma: 0.9
  components: {grid: [1, 8]}  # one Gaussian per flow, or a mixture of eight
seeds: [0, 1]
stop: {env_steps: 50000}
tune: {metric: truth/w1}
