"""Gymnasium's NormalizeObservation and NormalizeReward, with their statistics held fixed.

Running statistics differ between the copies of an env that train, evaluate and resume, and no
model stores them. Fixed ones make each wrapper the same function in all copies.
"""

import math
from collections import deque
from functools import partial
from operator import mul
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward
from gymnasium.wrappers.utils import RunningMeanStd

from rayirl.envs.walks import keeping_global_generators, random_walk
from rayirl.envs.wrapping import layers
from rayirl.utils.settings import Settings

STEPS = 1_000


class Moments(Settings):
    """The statistics of one wrapper, as numbers or nested lists in its observations' shape."""

    mean: Any
    variance: Any


def running_normalizers(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """Those that still update their statistics. One that its user froze is left alone."""
    kinds = NormalizeObservation | NormalizeReward
    return [each for each in layers(env) if isinstance(each, kinds) and each.update_running_mean]


def measure(env: gymnasium.Env[Any, Any]) -> list[Moments]:
    """The statistics of each running normalizer under seeded random play, which uses up `env`."""
    found = []
    for each in running_normalizers(env):
        name = "return_rms" if isinstance(each, NormalizeReward) else "obs_rms"
        # In float64 and with no prior, so that 1e9 + x keeps the variance of x.
        found.append(RunningMeanStd(epsilon=0, shape=getattr(each, name).mean.shape))
        setattr(each, name, found[-1])
    if found:
        with keeping_global_generators():
            deque(random_walk(env, 0, STEPS), maxlen=0)
    # An entry that random play never moves would otherwise be multiplied by 10,000.
    return [
        Moments(mean=each.mean.tolist(), variance=np.where(each.var > 0, each.var, 1).tolist())
        for each in found
    ]


def frozen(env: gymnasium.Env[Any, Any], statistics: list[Moments]) -> gymnasium.Env[Any, Any]:
    """`env` with these statistics for good, and with rewards scaled back to its own units.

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


def notes_on(env: gymnasium.Env[Any, Any]) -> list[str]:
    """What `frozen` does to the running normalizers of `env`."""
    kinds, notes = running_normalizers(env), []
    if any(isinstance(each, NormalizeObservation) for each in kinds):
        notes.append(
            f"NormalizeObservation uses fixed statistics, from {STEPS:,} random steps, so that "
            "training, evaluation and the saved model agree. Play the model in model.env.make(), "
            "or leave the wrapper out: rayirl standardises observations itself."
        )
    if any(isinstance(each, NormalizeReward) for each in kinds):
        notes.append(
            "NormalizeReward's scaling is undone, so returns are in the env's own units. You can "
            "leave the wrapper out: rayirl scales rewards itself."
        )
    return notes
