"""The interface through which an env offers a step function that numba can compile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CompiledStep:
    """An env's step as a function that numba can compile. Only the env's `reset` may be random.

    `step(state, action, obs, reward, terminated, n)` advances n copies of the env in place. It
    reads `state` [S, L] and `action` [A, L], and for each env index below n <= L writes `state`,
    `obs` [W, L], `reward` [L] and `terminated` [L]. All are float32, and a Discrete action counts
    from 0. `state_of(env)` returns the S numbers that make up the unwrapped env's state.
    """

    step: Callable[..., None]
    state_of: Callable[[Any], Any]
