"""The interface of every kind of rollout, and the arrays that it fills."""

from typing import NamedTuple, Protocol, Self

import numpy as np


class Outcomes(NamedTuple):
    """E episodes of each of P policies. An observation has W columns, and an action A."""

    returns: np.ndarray
    """[P, E]"""
    lengths: np.ndarray
    """[P, E]"""
    sums: np.ndarray
    """[P, E, 2 W + A]: the sums over steps of the observation, |observation| and the action."""
    traces: np.ndarray
    """[P, E, T + 1, W + A]: every step, then the last observation. Empty unless requested."""

    @classmethod
    def empty(cls, policies: int, episodes: int, width: int, actions: int, steps: int) -> Self:
        """Allocate zeros, with traces of up to `steps` steps, or none if that is 0."""
        shape = (policies, episodes)
        return cls(
            np.zeros(shape),
            np.zeros(shape, int),
            np.zeros((*shape, 2 * width + actions), np.float32),
            np.zeros((*shape, steps + 1 if steps else 0, width + actions), np.float32),
        )

    def flat(self) -> tuple[np.ndarray, ...]:
        """Return views with one axis of P * E episodes, for a rollout to fill."""
        return tuple(array.reshape(self.returns.size, *array.shape[2:]) for array in self)


class Rollouts(Protocol):
    name: str
    max_steps: int

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        """Fill `into`. Each of the P * E episodes draws all its random numbers from its seed."""
