"""The observation and action spaces of logs that come with no env."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rayirl.data.demos.demonstrations import Demonstrations
from rayirl.data.demos.fitting import actions_of, spaces_of
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding, Part
from rayirl.errors import InputError

MAX_INDEX_VALUES, MAX_STATED_VALUES = 1_000, 100_000
INDEX = (
    "The observation is one whole number, so it is taken for the index of a state, from {} to {}. "
    "If it is a quantity, write `dataset: {{path: ..., observations: continuous}}`."
)


class LoggedSpaces(gymnasium.Env[Any, Any]):
    """Has an env's spaces and no dynamics, for the checks and the parts that read only those."""

    def __init__(self, encoding: Encoding, actions: Actions) -> None:
        self.observation_space = encoding.nest(
            map(_space, encoding.parts), spaces.Dict, spaces.Tuple
        )
        if actions.count:
            self.action_space = spaces.Discrete(actions.count, start=actions.start)
        else:
            self.action_space = spaces.Box(*actions.limits.reshape(2, *actions.shape))


def _space(part: Part) -> spaces.Space[Any]:
    if part.sizes:
        return spaces.Discrete(part.sizes[0], start=part.starts[0])
    if part.brightest:
        return spaces.Box(0, part.brightest, part.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, part.shape)


class SpaceInference:
    """Infers the spaces from a log's pieces, of which it keeps only the extreme values.

    `kind` is the `observations` setting of a dataset.
    """

    def __init__(self, kind: str | None) -> None:
        self.kind, self.parts = kind, list[Part]()
        self.actions: list[np.ndarray] = []
        self.indices: list[float] = []
        self.may_be_index = kind != "continuous"

    def add(self, piece: Demonstrations) -> None:
        leaves = list(piece.obs.values())
        self.parts = self.parts or [
            part.model_copy(update={"brightest": 255 * (x.dtype == np.uint8 and x.ndim > 2)})
            for part, x in zip(spaces_of(piece)[0].parts, leaves, strict=True)
        ]
        extremes = np.stack([piece.action.min(0), piece.action.max(0)])
        if self.actions and extremes.shape != self.actions[0].shape:
            shapes = f"{extremes.shape[1:]}, and others {self.actions[0].shape[1:]}"
            raise InputError(f"{piece.origin}: its actions have the shape {shapes}.")
        self.actions.append(extremes)
        self.may_be_index &= list(piece.obs) == [""] and leaves[0].size == len(piece)
        if self.may_be_index:
            values = np.r_[leaves[0], piece.next_obs[""]].astype(float)
            self.may_be_index = bool((values % 1 == 0).all())
            self.indices += [values.min(), values.max()]

    def result(self) -> tuple[Encoding, Actions, list[str]]:
        """Return the encoding, the actions, and notes on what was assumed."""
        parts, notes = self.parts, []
        limit = MAX_STATED_VALUES if self.kind else MAX_INDEX_VALUES
        if self.may_be_index and np.ptp(self.indices) < limit:
            low, high = int(min(self.indices)), int(max(self.indices))
            low = 0 if low > 0 and high < limit else low
            parts = [Part(path=(), shape=(), sizes=(high - low + 1,), starts=(low,))]
            notes = [] if self.kind else [INDEX.format(low, high)]
        elif self.kind == "discrete":
            raise InputError(
                f"the observation is not one whole number with at most {limit:,} values. Leave "
                "this key out.",
                ("observations",),
            )
        actions = actions_of(np.concatenate(self.actions))
        logged = LoggedSpaces(Encoding(parts=tuple(parts)), actions)
        return Encoding.of(logged.observation_space), Actions.of(logged.action_space), notes
