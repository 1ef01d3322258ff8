# Retrains the pretrained model, in about an hour on one core for each seed. rayirl/c2m/shipped holds
# the seed that is best on generated sets.
algorithm: c2m
params: {sets: 4000}
seeds: [0, 1, 2]
stop: {iterations: 200}
evaluation: {episodes: 350, every: 20000}
