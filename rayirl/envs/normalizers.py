"""Freezes the statistics of Gymnasium's NormalizeObservation and NormalizeReward.

Running statistics would differ between the copies of an env that train, evaluate and resume, and no
model would store them. Fixed ones make each wrapper the same function in all copies.
"""

import math
from collections import deque
from functools import partial
from operator import mul
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward
from gymnasium.wrappers.utils import RunningMeanStd

from rayirl.envs.walks import preserving_global_rngs, random_walk
from rayirl.envs.wrapping import layers
from rayirl.utils.settings import Settings

STEPS = 1_000
"""The number of random steps over which the statistics are measured."""


class Moments(Settings):
    """The statistics of one wrapper, as numbers or nested lists in its observations' shape."""

    mean: Any
    variance: Any


def running_normalizers(env: Env) -> list[NormalizeObservation | NormalizeReward]:
    """Return the Normalize wrappers that still update their statistics, outermost first."""
    kinds = NormalizeObservation | NormalizeReward
    return [each for each in layers(env) if isinstance(each, kinds) and each.update_running_mean]


def measure(env: Env) -> list[Moments]:
    """Return the statistics of each running normalizer under seeded random play.

    This changes the wrappers, so discard `env` afterwards. Statistics are kept in float64 and
    without a prior, so that 1e9 + x has the variance of x. An entry that never changes gets a
    variance of 1; otherwise the wrapper would multiply it by 10,000.
    """
    found = []
    for each in running_normalizers(env):
        name = "return_rms" if isinstance(each, NormalizeReward) else "obs_rms"
        found.append(RunningMeanStd(epsilon=0, shape=getattr(each, name).mean.shape))
        setattr(each, name, found[-1])
    if found:
        with preserving_global_rngs():
            deque(random_walk(env, 0, STEPS), maxlen=0)
    return [
        Moments(mean=each.mean.tolist(), variance=np.where(each.var > 0, each.var, 1).tolist())
        for each in found
    ]


def frozen(env: Env, statistics: list[Moments]) -> Env:
    """Fix the normalizers of `env` at `statistics`, and scale its rewards back to their units.

    Wrappers outside NormalizeReward, such as one that clips, still see normalized rewards.
    """
    scale = 1.0
    for each, moments in zip(running_normalizers(env), statistics, strict=True):
        each.update_running_mean = False
        if isinstance(each, NormalizeReward):
            std = 2.0 ** round(math.log2(moments.variance) / 2)  # A power of 2 divides exactly.
            each.return_rms.var, each.epsilon = np.float64(std**2), 0.0
            scale *= std
        else:
            each.obs_rms.mean, each.obs_rms.var = np.array(moments.mean), np.array(moments.variance)
    return env if scale == 1 else TransformReward(env, partial(mul, scale))


def notes_on(env: Env) -> list[str]:
    """Return notes that tell the user what `frozen` does to the normalizers of `env`."""
    running, notes = running_normalizers(env), []
    if any(isinstance(each, NormalizeObservation) for each in running):
        notes.append(
            f"NormalizeObservation uses fixed statistics, from {STEPS:,} random steps, so that "
            "training, evaluation and the saved model agree. Play the model in model.env.make(), "
            "or leave the wrapper out: rayirl standardises observations itself."
        )
    if any(isinstance(each, NormalizeReward) for each in running):
        notes.append(
            "NormalizeReward's scaling is undone, so returns are in the env's own units. You can "
            "leave the wrapper out: rayirl scales rewards itself."
        )
    return notes
