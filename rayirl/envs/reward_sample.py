"""The steps that a model keeps beside its learnt reward, so that the reward can be explained."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays

SAMPLE_PREFIX = "reward_sample."
STEPS, ENDINGS = 500, 100
"""The most non-terminal and terminal steps that it keeps, of the demonstrated and of the others."""
MAX_WIDTH = 256
"""Observations with more entries, such as images, are not explained entry by entry."""


class RewardSample(NamedTuple):
    steps: Transitions[np.ndarray]
    is_demonstrated: np.ndarray
    logged_names: tuple[str, ...]
    """The demonstrations' names for the observation's entries, if they had any."""

    @classmethod
    def of(
        cls, demonstrated: Transitions, others: Transitions, logged_names: Sequence[str]
    ) -> Self | None:
        """Sample from the demonstrated steps and from others, unless observations are too wide."""
        if demonstrated.obs.shape[1] > MAX_WIDTH:
            return None
        parts = [_sample(demonstrated), _sample(others)]
        is_demonstrated = np.repeat([True, False], list(map(len, parts)))
        return cls(Transitions.join(parts), is_demonstrated, tuple(logged_names))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return what a model adds to its description and to its weights."""
        arrays = self.steps.columns() | {"is_demonstrated": self.is_demonstrated}
        return {"feature_names": self.logged_names}, {SAMPLE_PREFIX + k: arrays[k] for k in arrays}

    @classmethod
    def from_stored(cls, description: dict[str, Any], weights: Arrays) -> Self | None:
        if "feature_names" not in description:
            return None
        own = {k: x for k, x in weights.items() if k.startswith(SAMPLE_PREFIX)}
        own = {k.removeprefix(SAMPLE_PREFIX): x for k, x in own.items()}
        is_demonstrated = own.pop("is_demonstrated")
        return cls(
            Transitions(**own), is_demonstrated, tuple(map(str, description["feature_names"]))
        )


def _sample(steps: Transitions) -> Transitions:
    order = np.random.default_rng(0).permutation(len(steps))
    ends = steps.terminated[order]
    kept = steps[np.r_[order[~ends][:STEPS], order[ends][:ENDINGS]]]
    return Transitions(kept.obs, kept.action, kept.next_obs, kept.terminated)
