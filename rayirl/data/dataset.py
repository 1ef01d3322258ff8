"""Logged transitions in memory, with each observation stored once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import KEY
from rayirl.envs.transitions import Transitions

MIN_EPISODES = 5
"""The fewest episodes of which some can be held out."""
SCALE_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """N transitions in E episodes. Step i leads from the observation `row[i]` to `row[i] + 1`."""

    encoding: Encoding
    actions: Actions
    observations: np.ndarray
    """[M, width], encoded."""
    row: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    """[N], all 0 if the log has none."""
    terminated: np.ndarray
    ends: np.ndarray
    """[E], the step after each episode's last."""
    is_masked: bool = False
    """Whether transitions carry the mask that is part of their observation."""

    @classmethod
    def of(
        cls, pieces: Iterable[Transitions[np.ndarray]], encoding: Encoding, actions: Actions
    ) -> Self:
        """Join pieces of whole episodes. The arrays grow in place, so that none is held twice."""
        arrays: dict[str, np.ndarray] = {}
        for steps in pieces:
            offsets = len(arrays.get("observations", ())), len(arrays.get("row", ()))
            for name, values in _compact(steps, *offsets).items():
                array = arrays.setdefault(name, np.empty((0, *values.shape[1:]), values.dtype))
                array.resize((len(array) + len(values), *values.shape[1:]), refcheck=False)
                array[-len(values) :] = values
        return cls(encoding, actions, **arrays, is_masked=False)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    def max_abs_return(self, gamma: float) -> float:
        """Estimate the size of the largest return, as a collector does, on the first steps."""
        reward = self.reward[:SCALE_STEPS]
        running = discounted_sums(reward, np.isin(np.arange(len(reward)), self.ends), gamma)
        return float(max(np.abs(running).max(), self.reward.max(), -self.reward.min()))

    def with_masks(self) -> Self:
        """Return a dataset that gives masks, if its observations have an `action_mask`."""
        return replace(self, is_masked=self.encoding.columns_of((KEY,)) is not None)

    def split(self, holdout: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and the held-out episodes, in an order that is random but fixed."""
        order = np.random.default_rng(0).permutation(len(self.ends))
        count = max(round(holdout * len(order)), holdout > 0)
        return order[count:], order[:count]

    def take(self, index: np.ndarray) -> Transitions[np.ndarray]:
        """Return the transitions of these steps, each as if its episode were truncated there."""
        obs, next_obs = (self.observations[self.row[index] + offset] for offset in (0, 1))
        terminated = self.terminated[index]
        action = self.action[index].astype(np.int64 if self.actions.count else np.float32)
        steps = Transitions(
            obs, action, next_obs, terminated, self.reward[index], ~terminated, index
        )
        if not self.is_masked:
            return steps
        mask, next_mask = (x[:, self.encoding.columns_of((KEY,))] > 0 for x in (obs, next_obs))
        return replace(steps, mask=mask, next_mask=next_mask | ~next_mask.any(1, keepdims=True))

    def episodes(self, episodes: np.ndarray, max_steps: int) -> Transitions[np.ndarray]:
        """Return the transitions of these episodes in this order, truncated after `max_steps`."""
        all_lengths = self.lengths[episodes]
        before = all_lengths.cumsum() - all_lengths
        lengths = np.clip(max_steps - before, 0, all_lengths)
        index = np.arange(lengths.sum()) + np.repeat(
            self.ends[episodes] - all_lengths - before, lengths
        )
        steps, episode = self.take(index), np.repeat(episodes, lengths)
        is_last = np.diff(episode, append=-1) != 0
        return replace(steps, episode=episode, truncated=is_last & ~steps.terminated)


def _compact(steps: Transitions[np.ndarray], rows: int, count: int) -> dict[str, np.ndarray]:
    """Return the arrays of a piece that follows `rows` observations and `count` steps.

    A next observation gets a row of its own only if the next step does not start from it.
    """
    assert steps.truncated is not None
    is_last = steps.terminated | steps.truncated
    has_own_row = is_last | (steps.next_obs != np.roll(steps.obs, -1, 0)).any(1)
    row = np.arange(len(steps)) + has_own_row.cumsum() - has_own_row
    observations = np.empty((row[-1] + 2, steps.obs.shape[1]), np.float32)
    observations[row], observations[row[has_own_row] + 1] = steps.obs, steps.next_obs[has_own_row]
    return {
        "observations": observations,
        "row": (rows + row).astype(np.int32),
        "action": steps.action.astype(np.int16 if steps.action.ndim == 1 else np.float32),
        "reward": np.zeros(len(steps), np.float32) if steps.reward is None else steps.reward,
        "terminated": steps.terminated,
        "ends": count + 1 + np.flatnonzero(is_last),
    }


def discounted_sums(values: np.ndarray, is_first: np.ndarray, gamma: float) -> np.ndarray:
    """Return G [N], where G = value + gamma * (the G before), and `is_first` starts it afresh."""
    from scipy.signal import lfilter  # It is slow to import, and an online trial does not need it.

    sums, steps = lfilter([1], [1, -gamma], values.astype(float)), np.arange(len(values))
    first = np.maximum.accumulate(steps * is_first)
    own = sums - np.r_[0, sums][first] * gamma ** (steps - first + 1)
    return np.where(np.abs(own) > 1e-12 * np.abs(sums), own, 0)  # Rounding must leave 0 as it is.
