# As baselines.yaml, with settings for CartPole: ours from cartpole.yaml, and both PPOs RL Zoo's.
env: CartPole-v1
algorithm:
  flow_dqn: {n_step: 3}
  sb3_ppo:PPO:
    n_envs: 8
    n_steps: 32
    batch_size: 256
    n_epochs: 20
    gamma: 0.98
    gae_lambda: 0.8
    learning_rate: 1e-3
    clip_range: 0.2
    decay: true
  rllib_ppo:
    num_envs_per_env_runner: 8
    train_batch_size_per_learner: 256
    minibatch_size: 256
    num_epochs: 20
    gamma: 0.98
    lambda_: 0.8
    lr: [[0, 1e-3], [100000, 0]]
    clip_param: 0.2  # RLlib has no schedule for it.
    # Stable-Baselines3's defaults, which clip no value error and have no KL penalty:
    fcnet_hiddens: [64, 64]
    vf_loss_coeff: 0.5
    vf_clip_param: 1e9
    use_kl_loss: false
    grad_clip: 0.5
seeds: [0, 1, 2]
stop: {env_steps: 100000}
