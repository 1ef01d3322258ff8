name: sweep-1
env: FrozenLake-v1
env_config: {}
wrappers: []
algorithm:
  flow_dqn:
    hidden: [4]
    steps_per_update: 20
    warmup_steps: 100
    buffer_size: 100
    num_envs_per_env_runner: 2
  dqn:
    hidden: [4]
    steps_per_update: 20
    warmup_steps: 100
    buffer_size: 100
    num_envs_per_env_runner: 2
  c51:
    hidden: [4]
    steps_per_update: 20
    warmup_steps: 100
    buffer_size: 100
    num_envs_per_env_runner: 2
    atoms: 5
  qr_dqn:
    hidden: [4]
    steps_per_update: 20
    warmup_steps: 100
    buffer_size: 100
    num_envs_per_env_runner: 2
    quantiles: 4
  iqn:
    hidden: [4]
    steps_per_update: 20
    warmup_steps: 100
    buffer_size: 100
    num_envs_per_env_runner: 2
  dist_irl:
    hidden: [4]
    steps_per_update: 20
    warmup_steps: 100
    buffer_size: 100
    num_envs_per_env_runner: 2
    reward_hidden: [4]
  bc:
    hidden: [4]
    steps_per_update: 50
  maxent_irl: {steps_per_update: 50}
  cameo:
    chains: 2
    success_return: 0
    archive_size: 8
    hidden: []
params: {}
seeds: [0]
stop: {env_steps: 1000}
tune: {num_samples: 1, metric: eval/return_mean, mode: max}
resources: {cpus: 1, gpus: 0, env_runners: 0, learners: 0, actors: 1, 
    cpus_per_actor: 1}
demos: demos.parquet
evaluation: {episodes: 2}
runtime: {}
