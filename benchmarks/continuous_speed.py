"""CPU-seconds of training until a score, beside sb3-contrib's TQC with RL Zoo's settings."""

import time
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from common import SEEDS, header, main, row
from sb3_contrib import TQC
from stable_baselines3.common.logger import Logger

from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.sac_params import FlowSACParams
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec


class Race(NamedTuple):
    env: EnvSpec
    score: float
    steps: int
    every: int
    episodes: int
    zoo: dict
    max_ratio: float
    """TQC is stopped once it has used this many times our CPU time."""


PENDULUM = Race(EnvSpec(id="Pendulum-v1"), -200, 20_000, 500, 30, {"learning_rate": 1e-3}, 50)
ZOO_HOPPER = {"learning_starts": 10_000, "top_quantiles_to_drop_per_net": 5}
HOPPER = Race(EnvSpec(id="Hopper-v5"), 1_000, 200_000, 2_000, 10, ZOO_HOPPER, 3.5)


def ours(race, seed):
    loop = OffPolicyLoop.local(race.env, FlowSACParams(schedule_steps=race.steps), seed)
    return lambda: loop.run(loop.status.env_steps + race.every), lambda: loop.policy().act_batch


def tqc(race, seed):
    model = TQC("MlpPolicy", race.env.make(), seed=seed, device="cpu", **race.zoo)
    model.set_logger(Logger(None, []))

    def act(observations):
        return model.predict(np.array(observations), deterministic=True)[0]

    return lambda: model.learn(race.every, reset_num_timesteps=False), lambda: act


def until_the_score(race, train, policy, max_seconds=np.inf):
    """Return the CPU-seconds and env steps of training, and the last score."""
    evaluator, seconds, steps, score = Evaluator(race.env, race.episodes), 0, 0, -np.inf
    while score < race.score and steps < race.steps and seconds < max_seconds:
        began = time.process_time()
        train()
        seconds, steps = seconds + time.process_time() - began, steps + race.every
        episodes = evaluator.play(policy(), range(race.episodes))
        score = np.mean([each.env_return for each in episodes])
    return seconds, steps, score


def compare(race, seeds):
    torch.set_num_threads(1)
    OffPolicyLoop.local(race.env, FlowSACParams(), 0).run(1_100)  # Compiles the kernels.
    header(f"{race.env.id} to {race.score:,}", "`flow_sac`", "TQC", "Ratio")
    ratios = []
    for seed in seeds:
        own = until_the_score(race, *ours(race, seed))
        peer = until_the_score(race, *tqc(race, seed), race.max_ratio * own[0])
        cells = (
            f"{seconds:.1f} s, {steps:,} steps"
            + (f": stopped at {x:.0f}" if x < race.score else "")
            for seconds, steps, x in (own, peer)
        )
        ratios.append(peer[0] / own[0])
        row(f"Seed {seed}", *cells, f"{ratios[-1]:.1f}")
    row("Median", "", "", f"{median(ratios):.1f}")


if __name__ == "__main__":
    main(
        ray=False,
        pendulum=lambda: compare(PENDULUM, SEEDS),
        hopper=lambda: compare(HOPPER, SEEDS[:3]),
    )
