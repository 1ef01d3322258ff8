# Trains a model with the settings of rayirl/c2m/shipped, in about 80 minutes on one core for each
# seed. Choose among the seeds by their accuracy on generated sets.
algorithm: c2m
params: {sets: 4000}
seeds: [0, 1, 2]
stop: {iterations: 200}
evaluation: {episodes: 350, every: 20000}
