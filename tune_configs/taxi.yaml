# Taxi gives the mask of its legal actions as info["action_mask"].
env: Taxi-v3
action_mask: true
algorithm: flow_dqn
stop: {env_steps: 100000}
