# The three actor-critics with their defaults, on a swing-up with one continuous action.
env: Pendulum-v1
algorithm: [flow_sac, qr_sac, sac]
stop: {env_steps: 20000}
