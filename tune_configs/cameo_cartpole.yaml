# Diverse policies for CartPole, which differ in the cart's mean position and the pole's mean lean.
env: CartPole-v1
algorithm: cameo
params:
  descriptors: {mean_obs_0: [-2, 2], mean_abs_obs_2: [0, 0.1]}
stop: {env_steps: 3e7}
resources: {actors: 2}
