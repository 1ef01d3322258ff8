# A third-party env, by module:Id. Needs: pip install minigrid
env: minigrid:MiniGrid-DoorKey-5x5-v0
wrappers:
  - minigrid.wrappers:ImgObsWrapper  # Drops the mission's text.
  # Its cells hold codes up to 10. As an image they would be taken for pixels, and divided by 255.
  - gymnasium.wrappers:FlattenObservation
algorithm: flow_dqn
params: {gamma: 0.95}
stop: {env_steps: 40000}
