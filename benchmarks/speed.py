"""Gradient updates per CPU-second of the whole training loop, beside each peer.

CartPole, two hidden layers, batch 64, one update per 4 env steps, one thread. The contenders take
turns, so that a noisy machine slows them alike. Each is a function that returns its rate.
SBX runs in SBX_PYTHON, if that is set.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np
import torch
from common import HERE, header, row

import rayirl.algorithms
from rayirl.envs.controllers import balance_pole

ROUNDS, WARMUP_STEPS = 7, 1_000
FIRST_RELEASE = "6bd769f"


def rate(train):
    """Of a function that returns how many updates it made."""
    while not train():
        pass

    def measure():
        began = time.process_time()
        return train() / (time.process_time() - began)

    return measure


def ours(name, width, **params):
    config = getattr(rayirl.algorithms, f"{name}Config")().environment("CartPole-v1")
    algo = config.training(hidden=[width] * 2, **params).build_algo()

    def train():
        before = algo.loop.status.updates
        for _ in range(8):
            algo.train()
        return algo.loop.status.updates - before

    return rate(train)


def sb3(quantiles, width, **loop):
    from sb3_contrib import QRDQN
    from stable_baselines3 import DQN

    network = {"net_arch": [width] * 2} | ({"n_quantiles": quantiles} if quantiles else {})
    model = (QRDQN if quantiles else DQN)(
        "MlpPolicy", "CartPole-v1", batch_size=64, learning_starts=WARMUP_STEPS,
        policy_kwargs=network, device="cpu", **loop,
    )  # fmt: skip

    def train():
        before = model._n_updates
        model.learn(2_048, reset_num_timesteps=False)
        return model._n_updates - before

    return rate(train)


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

    return rate(train)


@contextmanager
def worker(*arguments, python=sys.executable, path=HERE.parent):
    words = [python, HERE / "rate_worker.py", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"PYTHONPATH": str(path), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(words, env=variables, **pipes) as process:

        def measure():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        measure()
        yield measure


def compare(title, contenders, leads):
    """Print each rate, and how many times faster the first `leads` contenders are."""
    torch.set_num_threads(1)
    turns = [{name: measure() for name, measure in contenders.items()} for _ in range(ROUNDS)]
    leads = list(contenders)[:leads]
    header(title, "Updates per CPU-second", *(f"{name} is faster by" for name in leads))
    for name in contenders:
        ratios = (median(turn[lead] / turn[name] for turn in turns) for lead in leads)
        row(name, f"{median(turn[name] for turn in turns):.0f}", *(f"{x:.1f} x" for x in ratios))


def updates_per_second():
    import ray.rllib  # noqa: F401

    logging.getLogger("ray.rllib").setLevel(logging.ERROR)
    batched = {"train_freq": 128, "gradient_steps": 32}
    sbx = partial(worker, "sbx", python=os.environ.get("SBX_PYTHON", sys.executable))
    for width in (64, 256):
        with ExitStack() as stack:
            contenders = {
                "`flow_dqn`": ours("FlowDQN", width),
                "`qr_dqn`": ours("QRDQN", width, quantiles=32),
                "`dqn`": ours("DQN", width),
                "sb3-contrib QR-DQN, default loop": sb3(32, width),
                "sb3-contrib QR-DQN, batched": sb3(32, width, **batched),
                "SBX DQN, default loop": stack.enter_context(sbx(width)),
                "SBX DQN, batched": stack.enter_context(sbx(width, 128)),
            }
            if width == 64:
                contenders |= {
                    "`c51`": ours("C51", width),
                    "`iqn`": ours("IQN", width),
                    "Stable-Baselines3 DQN, default loop": sb3(0, width),
                    "Stable-Baselines3 DQN, batched": sb3(0, width, **batched),
                    "RLlib DQN": rllib_dqn(),
                }
            compare(f"2 x {width}", contenders, 3)


def inverse_rl():
    """Beside the first release, which it takes from git."""
    env, actions = gymnasium.make("CartPole-v1"), []
    observations = [env.reset(seed=0)[0]]
    for _ in range(500):
        actions.append(balance_pole(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    columns = {
        "obs": observations,
        "acts": actions,
        "indices": np.zeros(0, int),
        "terminal": [False],
    }
    with tempfile.TemporaryDirectory() as release, ExitStack() as stack:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        np.savez(demos := Path(release, "demos.npz"), **columns)
        paths = {"`dist_irl`": HERE.parent, "In the first release": release}
        contenders = {
            name: stack.enter_context(worker("dist_irl", demos, path=path))
            for name, path in paths.items()
        }
        compare("Default params", contenders, 1)
