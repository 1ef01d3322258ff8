"""imitation's GAIL or AIRL on CartPole. It needs older packages, so it has a Python of its own.

python imitation_peer.py gail|airl DEMOS.npz SEED RETURN SECONDS

Prints the CPU-seconds of training until 20 episodes average RETURN, and the last average.
"""

import sys
import time

import numpy as np
import torch
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

# From imitation's tutorials, but with rollouts of 2,048 steps in all, so that we can look often.
METHODS = {
    "gail": (GAIL, BasicRewardNet, {"learning_rate": 4e-4}, 1024, 8),
    "airl": (
        AIRL,
        BasicShapedRewardNet,
        {"learning_rate": 5e-4, "clip_range": 0.1, "vf_coef": 0.1},
        2048,
        16,
    ),
}


def train(name, path, seed, wanted, seconds):
    torch.set_num_threads(1)
    method, network, ppo, demo_batch, updates = METHODS[name]
    env, test = (make_vec_env("CartPole-v1", rng=np.random.default_rng(seed + i)) for i in (0, 1))
    arrays = dict(np.load(path))
    agent = PPO("MlpPolicy", env, n_steps=256, n_epochs=5, gamma=0.95, seed=seed, **ppo)
    trainer = method(
        demonstrations=Transitions(**arrays, infos=np.array([{}] * len(arrays["acts"]))),
        demo_batch_size=demo_batch,
        gen_replay_buffer_capacity=512,
        n_disc_updates_per_round=updates,
        venv=env,
        gen_algo=agent,
        reward_net=network(
            env.observation_space, env.action_space, normalize_input_layer=RunningNorm
        ),
        allow_variable_horizon=True,
        custom_logger=logger.configure(format_strs=[]),
    )
    spent = reached = 0
    while spent < seconds and reached < wanted:
        began = time.process_time()
        trainer.train(2048)
        spent += time.process_time() - began
        reached, _ = evaluate_policy(agent, test, 20)
    return spent, reached


if __name__ == "__main__":
    name, path, seed, wanted, seconds = sys.argv[1:]
    print(*train(name, path, int(seed), float(wanted), float(seconds)))
