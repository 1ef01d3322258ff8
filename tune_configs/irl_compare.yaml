# Every algorithm that learns from demonstrations, on the same ten optimal episodes of FrozenLake.
env: FrozenLake-v1
demos: lake_demos.csv
algorithm: [dist_irl, gcl, gail, airl, wail, maxent_irl, bc]
params: {gamma: 0.9}
seeds: [0, 1, 2]
stop: {env_steps: 20000}
tune: {metric: irl/normalised_return}
