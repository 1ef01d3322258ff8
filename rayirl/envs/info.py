"""The user's own metrics: values that an env gives in `info`, reduced over each episode."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np

from rayirl.errors import EnvError

PREFIX, SUCCESS = "eval/info/", "is_success"
Reduction = Literal["sum", "mean", "last", "max", "min"]
InfoKeys = Mapping[str, Reduction]
"""The keys to record, each with how its values in one episode become one number."""
REDUCTIONS: dict[Reduction, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,
    "mean": fmean,
    "last": lambda values: values[-1],
    "max": max,
    "min": min,
}
MIN_RISES = 3
"""A summed key that rises this often in an episode, and never falls, may be a running total."""


def default_reduction(key: str) -> Reduction:
    return "last" if key == SUCCESS else "sum"


class InfoLog:
    """The values of some keys, and of `is_success`, in the steps of one episode."""

    def __init__(self, keys: InfoKeys) -> None:
        self.keys = {SUCCESS: default_reduction(SUCCESS), **keys}
        self.asked_for = set(keys)
        self.values: dict[str, list[float]] = {}

    def add(self, info: Mapping[str, Any]) -> None:
        for key in self.keys:
            if (value := info.get(key)) is None:
                continue
            if math.isfinite(number := _number(value)):
                self.values.setdefault(key, []).append(number)
            elif key in self.asked_for:
                raise EnvError(
                    f"the env's info['{key}'] is {reprlib.repr(value)}, and a metric needs one "
                    "finite number, or True or False."
                )

    def reduced(self) -> dict[str, float]:
        """Return the episode's value of each key that appeared in it."""
        return {key: REDUCTIONS[self.keys[key]](each) for key, each in self.values.items()}


def info_means(logs: Sequence[InfoLog]) -> dict[str, float]:
    """Return each key's mean over episodes.

    An episode in which a key never appeared has a sum of 0, and is no success. Under the other
    reductions it is left out, and the mean of no episode is NaN. `is_success` is left out if it
    was not asked for and no episode has it.
    """
    episodes, means = [log.reduced() for log in logs], {}
    for key, reduction in logs[0].keys.items():
        values = [episode[key] for episode in episodes if key in episode]
        if not (values or key in logs[0].asked_for):
            continue
        counts_as_zero = reduction == "sum" or key == SUCCESS
        means[key] = sum(values) / len(episodes) if counts_as_zero else fmean(values or [math.nan])
    return means


def notes_on_info(logs: Sequence[InfoLog]) -> Iterable[str]:
    """Yield a note for each summed key that looks like a running total, or other that has gaps."""
    for key, reduction in logs[0].keys.items():
        if reduction != "sum" and key != SUCCESS and not all(key in log.values for log in logs):
            yield (
                f"Some episodes had no info['{key}'], and are left out of {PREFIX}{key}. With none "
                "left, it has no value. Give the key in every episode, or sum it."
            )
        changes = [np.diff(log.values.get(key, [0])) for log in logs]
        never_falls = all((each >= 0).all() for each in changes)
        rises = max(np.count_nonzero(each) for each in changes)
        if reduction == "sum" and never_falls and rises >= MIN_RISES:
            yield (
                f"info['{key}'] never falls within an episode, and its values were summed. If it "
                f"is a running total, write evaluation: {{info: {{{key}: last}}}}."
            )


def _number(value: Any) -> float:
    try:
        return float(np.asarray(value, float).item())
    except (TypeError, ValueError):
        return math.nan
