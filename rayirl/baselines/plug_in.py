"""An instance of the user's algorithm, with checks on all that it returns."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from rayirl.baselines.counting import EnvFactory
from rayirl.baselines.protocol import KEY, Baseline, takes_masks
from rayirl.envs.actions import Actions
from rayirl.envs.conforming import closing, copied
from rayirl.envs.encoding import Encoding
from rayirl.envs.origins import located
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError
from rayirl.io.storage import Arrays


class PlugIn:
    def __init__(self, cls: type, env_spec: EnvSpec, seed: int, params: dict[str, Any]) -> None:
        self.name, self.envs, self._counted = cls.__name__, EnvFactory(env_spec.make), 0
        with closing(env_spec.make()) as env:
            self.encoding = Encoding.of(env.observation_space)
            self.actions = Actions.of(env.action_space)
        try:
            self.agent: Baseline = cls(self.envs, seed, **copied(params))
        except Exception as error:
            self.close()
            if isinstance(error, EnvError):
                raise
            raise InputError(f"building {self.name} raised {located(error)}.", KEY) from error

    def train(self, env_steps: int) -> int:
        """Train for about `env_steps`, and return the steps taken since the last call."""
        self.agent.train(env_steps)
        taken, self._counted = self.envs.env_steps - self._counted, self.envs.env_steps
        if not taken:
            raise InputError(
                f"{self.name}.train({env_steps}) took no step in an env from make_env. It must "
                "take at least one each time: its argument counts further steps, not the total."
            )
        return taken

    def act(self, observations: Sequence[Any], masks: np.ndarray | None) -> np.ndarray:
        """Return the agent's actions as indices [B], or for a Box as [B, columns] within bounds."""
        if masks is not None and not takes_masks(self.agent):
            raise InputError(f"{self.name}.act takes no masks. Leave the mask out.")
        options = {} if masks is None else {"masks": masks.copy()}
        given = self.agent.act(copied(list(observations)), **options)
        try:
            if len(given) != len(observations):
                raise InputError(f"there are {len(observations)} observations.")
            chosen = self.actions.read(given)
        except (InputError, TypeError) as error:
            raise InputError(
                f"{self.name}.act must return one action for each observation, and it gave "
                f"{reprlib.repr(given)}: {error}"
            ) from None
        if masks is not None and not masks[np.arange(len(masks)), chosen].all():
            raise InputError(f"{self.name}.act chose an action that its mask does not allow.")
        return chosen if self.actions.count else chosen.clip(*self.actions.limits)

    def state(self) -> Arrays:
        """Return a copy of the agent's state, which safetensors can store."""
        state = self.agent.state()
        rule = f"{self.name}.state must return a dict from names to NumPy arrays of numbers"
        if not isinstance(state, dict):
            raise InputError(f"{rule}, and it gave a {type(state).__name__}.")
        for name, value in state.items():
            is_array = isinstance(value, np.ndarray | np.generic | int | float)
            if not (isinstance(name, str) and is_array and np.asarray(value).dtype.kind in "biuf"):
                kind = (
                    f"array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
                )
                raise InputError(f"{rule}, and it gave {name!r}: {kind}.")
        return {name: np.array(value, order="C") for name, value in state.items()}

    def restore(self, state: Arrays) -> None:
        try:
            self.agent.restore(copied(state))
        except Exception as error:
            raise InputError(
                f"{self.name}.restore raised {located(error)}. If the class has changed since its "
                "state was saved, put it back as it was.",
                KEY,
            ) from error

    def close(self) -> None:
        self.envs.close()
