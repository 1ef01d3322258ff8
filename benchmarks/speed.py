"""Gradient updates per CPU-second of the whole training loop, beside each peer.

CartPole, two layers of 64, batch 64, one update per 4 env steps, one thread. The contenders take
turns, so that a noisy machine slows them alike.
"""

import logging
import time
from statistics import median

import torch
from common import header, row

import rayirl.algorithms

ROUNDS, WARMUP_STEPS = 5, 1_000


def ours(name, **params):
    config = getattr(rayirl.algorithms, f"{name}Config")().environment("CartPole-v1")
    algo = config.training(hidden=[64, 64], **params).build_algo()

    def train():
        before = algo.loop.status.updates
        for _ in range(5):
            algo.train()
        return algo.loop.status.updates - before

    return train


def sb3(quantiles, **loop):
    from sb3_contrib import QRDQN
    from stable_baselines3 import DQN

    network = {"net_arch": [64, 64]} | ({"n_quantiles": quantiles} if quantiles else {})
    model = (QRDQN if quantiles else DQN)(
        "MlpPolicy", "CartPole-v1", batch_size=64, learning_starts=WARMUP_STEPS,
        policy_kwargs=network, device="cpu", **loop,
    )  # fmt: skip

    def train():
        before = model._n_updates
        model.learn(2_048, reset_num_timesteps=False)
        return model._n_updates - before

    return train


def rllib_dqn():
    from ray.rllib.algorithms.dqn import DQNConfig

    algo = (
        DQNConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, rollout_fragment_length=4)
        .rl_module(model_config={"fcnet_hiddens": [64, 64], "head_fcnet_hiddens": []})
        .training(
            train_batch_size_per_learner=64,
            dueling=False,
            double_q=False,
            num_steps_sampled_before_learning_starts=WARMUP_STEPS,
        )
        .reporting(min_sample_timesteps_per_iteration=600, min_time_s_per_iteration=0)
        .build_algo()
    )
    updates, update = [], algo.learner_group.update
    algo.learner_group.update = lambda **batch: updates.append(1) or update(**batch)

    def train():
        updates.clear()
        algo.train()
        return len(updates)

    return train


def updates_per_second():
    import ray.rllib  # noqa: F401

    logging.getLogger("ray.rllib").setLevel(logging.ERROR)
    batched = {"train_freq": 128, "gradient_steps": 32}
    contenders = {
        "`flow_dqn`": ours("FlowDQN"),
        "`qr_dqn`": ours("QRDQN", quantiles=32),
        "`dqn`": ours("DQN"),
        "`c51`": ours("C51"),
        "`iqn`": ours("IQN"),
        "sb3-contrib QR-DQN, default loop": sb3(32),
        "sb3-contrib QR-DQN, 32 updates per 128 steps": sb3(32, **batched),
        "Stable-Baselines3 DQN, default loop": sb3(0),
        "Stable-Baselines3 DQN, 32 updates per 128 steps": sb3(0, **batched),
        "RLlib DQN": rllib_dqn(),
    }
    torch.set_num_threads(1)
    for train in contenders.values():
        while not train():
            pass
    rates = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, train in contenders.items():
            began = time.process_time()
            rates[name].append(train() / (time.process_time() - began))
    leads = list(contenders)[:3]
    header("Loop", "Updates per CPU-second", *(f"{name} is faster by" for name in leads))
    for name, rate in rates.items():
        ratios = (median(a / b for a, b in zip(rates[x], rate, strict=True)) for x in leads)
        row(name, f"{median(rate):.0f}", *(f"{ratio:.1f} x" for ratio in ratios))
