# flow_dqn beside RLlib's PPO and Stable-Baselines3's. Needs: pip install '.[box2d]' stable-baselines3
# Each has its settings for LunarLander on both envs: ours from lunar_lander.yaml, and both PPOs
# RL Zoo's, which are meant for 1,000,000 steps. baselines_cartpole.yaml has those for CartPole.
# Every trial gets the same time, so the report compares them by env steps and by CPU time.
env: {grid: [CartPole-v1, LunarLander-v3]}
algorithm:
  flow_dqn:
    gamma: 0.995
    lr: 1.5e-3
    hidden: [256, 256]
    batch_size: 128
    target_every: 64
    n_step: 3
    double_q: true
    dueling: true
    epsilon_final: 0.1
    epsilon_share: 0.2
    schedule_steps: 100000
  sb3_ppo:PPO:
    n_envs: 16
    n_steps: 1024
    batch_size: 64
    n_epochs: 4
    gamma: 0.999
    gae_lambda: 0.98
    ent_coef: 0.01
  rllib_ppo:
    num_envs_per_env_runner: 16
    train_batch_size_per_learner: 16384
    minibatch_size: 64
    num_epochs: 4
    gamma: 0.999
    lambda_: 0.98
    entropy_coeff: 0.01
    # Stable-Baselines3's defaults, which clip no value error and have no KL penalty:
    fcnet_hiddens: [64, 64]
    lr: 3e-4
    clip_param: 0.2
    vf_loss_coeff: 0.5
    vf_clip_param: 1e9
    use_kl_loss: false
    grad_clip: 0.5
seeds: [0, 1, 2]
stop: {seconds: 120}
