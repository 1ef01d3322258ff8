name: sweep-2
env: rayirl/TwoEnds-v0
env_config: {}
wrappers: []
algorithm:
  dqn: {}
params:
  hidden: [4]
  warmup_steps: 50
  lr: 0.03
  buffer_size: 50
  steps_per_update: 1
seeds: [0]
stop: {env_steps: 300}
tune: {num_samples: 1, metric: eval/return_mean, mode: max}
resources: {cpus: 1, gpus: 0, env_runners: 0, learners: 0, actors: 1, 
    cpus_per_actor: 1}
evaluation: {episodes: 2}
runtime:
  env_vars: {SITE_KEY: null}
