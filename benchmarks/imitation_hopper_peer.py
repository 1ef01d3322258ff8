"""imitation's GAIL on Hopper-v4. It needs older packages, so it has a Python of its own.

python imitation_hopper_peer.py DEMOS.npz SEED SECONDS

Prints the env steps that it took in that many CPU-seconds, and then the mean of 30 returns.
"""

import sys
import time

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

# imitation's tuned settings for Hopper, but its learning rate, for 10 million steps, is 4.4e-5.
TUNED_PPO = {
    "n_steps": 512,
    "batch_size": 512,
    "clip_range": 0.1,
    "ent_coef": 0.00126,
    "gae_lambda": 0.98,
    "gamma": 0.995,
    "learning_rate": 4.4e-4,
    "max_grad_norm": 0.9,
    "n_epochs": 20,
    "vf_coef": 0.203,
    "policy_kwargs": {
        "activation_fn": torch.nn.ReLU,
        "features_extractor_class": NormalizeFeaturesExtractor,
    },
}


def train(path, seed, seconds):
    torch.set_num_threads(1)
    env, test = (make_vec_env("Hopper-v4", rng=np.random.default_rng(seed + i)) for i in (0, 1))
    arrays, agent = dict(np.load(path)), PPO("MlpPolicy", env, seed=seed, **TUNED_PPO)
    spaces = env.observation_space, env.action_space
    reward = BasicRewardNet(*spaces, normalize_input_layer=RunningNorm)
    trainer = GAIL(
        demonstrations=Transitions(**arrays, infos=np.array([{}] * len(arrays["acts"]))),
        demo_batch_size=128,
        gen_replay_buffer_capacity=4096,
        n_disc_updates_per_round=8,
        venv=env,
        gen_algo=agent,
        reward_net=NormalizedRewardNet(reward, RunningNorm),
        allow_variable_horizon=True,
        custom_logger=logger.configure(format_strs=[]),
    )
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        trainer.train(4096)
    return agent.num_timesteps, evaluate_policy(agent, test, 30)[0]


if __name__ == "__main__":
    path, seed, seconds = sys.argv[1:]
    print(*train(path, int(seed), float(seconds)))
