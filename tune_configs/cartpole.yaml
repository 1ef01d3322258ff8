# Every head solves CartPole with these params. Try another with --set algorithm=c51
env: CartPole-v1
algorithm: flow_dqn
params: {n_step: 3}
stop: {env_steps: 50000}
