"""How an env offers a step that can be compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CompiledStep:
    """An env's step as a function that numba can compile, for envs whose only chance is in `reset`.

    `step(state, action, obs, reward, terminated, lanes)` reads `state` [S, L] and `action` [A, L],
    and for each lane below `lanes` writes `state`, `obs` [W, L], `reward` [L] and `terminated` [L].
    All are float32, and a Discrete action counts from 0. `state_of(env)` gives the S numbers of a
    bare env's state.
    """

    step: Callable[..., None]
    state_of: Callable[[Any], Any]
