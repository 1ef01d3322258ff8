"""Each algorithm of the off-policy loop on a GPU: whether it learns, and its speed beside one core.

It needs no Ray or MLflow, and exits with 1 if any has not learnt. A run is cut off after
MAX_SECONDS, so that all take under ten minutes. With the argument `cpu` it needs no GPU.
"""

import sys
import time
from statistics import fmean
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from common import SEEDS, header, row

from rayirl.agents.loop import OffPolicyLoop
from rayirl.core.catalogue import ACTOR_CRITICS, ALGORITHMS, HEADS
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.controllers import balance_pole
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec

MAX_SECONDS, TIMED_SECONDS, STEPS_PER_CHECK = 25, 2, 1_024


class Sides(gymnasium.Env):
    """Frames of Atari's size. Choosing the bright side of the newest one earns 1, for 20 steps."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames, self.steps = np.zeros((4, 84, 84), np.uint8), 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = float(action == self.side), self.steps + 1
        return self.observe(), reward, False, self.steps == 20, {}

    def observe(self):
        self.side, self.frames = self.np_random.integers(2), np.roll(self.frames, -1, 0)
        self.frames[-1] = self.np_random.integers(50, size=(84, 84))
        self.frames[-1, :, 42 * self.side :][:, :42] += 200
        return self.frames


class Task(NamedTuple):
    env: EnvSpec
    score: float
    """A return that counts as learning, far above that of random play."""
    params: dict


POLE = Task(EnvSpec(id="CartPole-v1"), 100, {"n_step": 3, "schedule_steps": 20_000})
PENDULUM = Task(EnvSpec(id="Pendulum-v1"), -600, {"schedule_steps": 20_000})
IMAGES = Task(EnvSpec(id="gpu:Sides"), 18, {"gamma": 0.5, "warmup_steps": 256, "batch_size": 32})
WIDE = POLE._replace(params=POLE.params | {"hidden": (512, 512), "batch_size": 512})
CASES = [
    *((name, name, POLE) for name in HEADS),
    *((name, name, PENDULUM) for name in ACTOR_CRITICS),
    *((name, name, POLE) for name in ("dist_irl", "gail", "wail", "airl", "gcl")),
    ("flow_dqn, 2 x 512, batch 512", "flow_dqn", WIDE),
    ("flow_dqn, images", "flow_dqn", IMAGES),
]


def demonstrations():
    evaluator = Evaluator(POLE.env, 5)
    played = evaluator.play(lambda seen: list(map(balance_pole, seen)), range(5), traced=True)
    return from_episodes("a controller", played, Encoding.of(evaluator.envs[0].observation_space))


def start(algorithm, task, device):
    """Return a loop that has made its first updates, which compile kernels or load a GPU's."""
    spec = ALGORITHMS[algorithm]
    params, demos = spec.params.parse(task.params), demonstrations() if spec.data else None
    loop = OffPolicyLoop.local(task.env, params, SEEDS[0], demos, device)
    return loop.run(params.warmup_steps + 16)


def updates_per_second(loop):
    """In wall time. Each round ends in a transfer to the host, which waits for the device."""
    began, before = time.monotonic(), loop.status.updates
    while time.monotonic() < began + TIMED_SECONDS:
        loop.run(loop.status.env_steps + loop.params.steps_per_round)
    return (loop.status.updates - before) / (time.monotonic() - began)


def learn(loop, task):
    """Train until the policy reaches the task's score, or time is up. Return its last score."""
    evaluator, deadline = Evaluator(task.env, 10), time.monotonic() + MAX_SECONDS
    while True:
        played = evaluator.play(loop.policy().act_batch, range(10))
        score = fmean(episode.env_return for episode in played)
        if score >= task.score or time.monotonic() > deadline:
            return score
        loop.run(loop.status.env_steps + STEPS_PER_CHECK)


def main(device="cuda"):
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. To try this on the CPU: python benchmarks/gpu.py cpu")
    torch.set_num_threads(1)
    name = torch.cuda.get_device_name() if device == "cuda" else device
    header("Algorithm", f"Updates per second on {name}", "On one core", "Ratio", "Return", "Steps")
    failed = []
    for label, algorithm, task in CASES:
        on_cpu = updates_per_second(start(algorithm, task, "cpu"))
        on_device = updates_per_second(loop := start(algorithm, task, device))
        if (score := learn(loop, task)) < task.score:
            failed.append(label)
        rates = f"{on_device:.0f}", f"{on_cpu:.0f}", f"{on_device / on_cpu:.1f} x"
        row(label, *rates, f"{score:.0f}, of {task.score} needed", f"{loop.status.env_steps:,}")
    if failed:
        sys.exit(f"Not learnt in {MAX_SECONDS} s: {'; '.join(failed)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
