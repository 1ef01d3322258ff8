# Needs the extra: pip install '.[box2d]'
env: LunarLanderContinuous-v3
algorithm: flow_sac
stop: {env_steps: 100000}
