# Every way through the thesis's gridworld. A behaviour is a path.
env: rayirl/Gridworld-v0
algorithm: cameo
stop: {env_steps: 2e6}
