"""What every kind of rollout gives back."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np


@dataclass
class Outcomes:
    """E episodes of each of P policies. W counts an observation's columns, A an action's."""

    returns: np.ndarray
    """[P, E]"""
    lengths: np.ndarray
    """[P, E]"""
    sums: np.ndarray
    """[P, E, 2 W + A]: over the steps, of the observation, its absolute value and the action."""
    traces: np.ndarray
    """[P, E, T + 1, W + A]: every step and the last observation, or T + 1 = 0 if not asked for."""

    @classmethod
    def empty(
        cls, policies: int, episodes: int, width: int, actions: int, traced_steps: int
    ) -> Self:
        shape = (policies, episodes)
        return cls(
            np.zeros(shape),
            np.zeros(shape, int),
            np.zeros((*shape, 2 * width + actions), np.float32),
            np.zeros((*shape, traced_steps and traced_steps + 1, width + actions), np.float32),
        )

    def flat(self) -> tuple[np.ndarray, ...]:
        """Views with one axis of P * E episodes, for a rollout to fill."""
        arrays = (self.returns, self.lengths, self.sums, self.traces)
        return tuple(array.reshape(self.returns.size, *array.shape[2:]) for array in arrays)


class Rollouts(Protocol):
    name: str
    max_steps: int

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        """Fill `into`. Each of the P * E episodes draws all its random numbers from its seed."""
