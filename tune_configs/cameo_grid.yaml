# Finds a policy for each path through the gridworld of the thesis (see docs/departures.md).
env: rayirl/Gridworld-v0
algorithm: cameo
stop: {env_steps: 2e6}
