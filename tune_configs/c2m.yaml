# Retrains the pretrained model, in about 15 minutes on one core. It is stored in rayirl/c2m/shipped.
algorithm: c2m
params: {sets: 1600}
stop: {iterations: 120}
evaluation: {episodes: 100}
