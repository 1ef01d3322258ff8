# An env of your own: the class Inventory in inventory.py, beside this file.
env: inventory:Inventory
env_config: {mean_demand: 3}
wrappers: [{"gymnasium.wrappers:TimeLimit": {max_episode_steps: 50}}]
algorithm: flow_dqn
params: {gamma: 0.9}
seeds: [0, 1]
stop: {env_steps: 30000}
