# Needs the extra: pip install '.[atari]'. The usual settings, not tuned here; use a GPU.
env: ALE/Pong-v5
wrappers: ["rayirl.envs.extras:Atari"]
algorithm: qr_dqn
params:
  lr: 1e-4
  hidden: [512]
  batch_size: 32
  buffer_size: 100000
  target_every: 250
  warmup_steps: 2000
  n_step: 3
  double_q: true
  epsilon_final: 0.01
  epsilon_share: 0.1
stop: {env_steps: 2000000}
evaluation: {episodes: 4, max_steps: 27000}
