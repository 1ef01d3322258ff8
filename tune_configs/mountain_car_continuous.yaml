# Moving costs reward, so an agent stays still unless random play has already reached the goal.
env: MountainCarContinuous-v0
algorithm: flow_sac
params: {warmup_steps: 10000, target_entropy: 0.1}
stop: {env_steps: 30000}
evaluation: {episodes: 20}
