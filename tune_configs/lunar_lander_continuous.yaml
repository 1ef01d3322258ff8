# Needs the extra: pip install '.[box2d]'
env: LunarLanderContinuous-v3
algorithm: flow_sac
params:
  target_entropy: 0.1  # With less noise, many seeds hover and never find a landing.
stop: {env_steps: 100000}
