"""The policies that a search exports. Using them needs neither Ray nor torch."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rayirl.cameo.params import CameoParams
from rayirl.cameo.policy import Architecture
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays, write_model

TABLE_FILE = "policies.parquet"


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    architecture: Architecture
    theta: np.ndarray
    env: EnvSpec | None
    max_steps: int | None
    """The search's own cut, if it had one. Otherwise an env's time limit holds."""

    def act(self, obs: Any) -> Any:
        """The action for one observation, given as the wrapped env gives it."""
        return self.act_batch([obs])[0]

    def act_batch(self, observations: Sequence[Any]) -> list[Any]:
        rows = self.architecture.encoding.encode(observations)
        chosen = self.architecture.act(self.theta[None], np.zeros(len(rows), int), rows)
        return list(self.architecture.actions.for_env(chosen))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        own = self.architecture
        if (Encoding.of(observations), Actions.of(actions)) != (own.encoding, own.actions):
            raise InputError("the env's spaces differ from those that the model was trained on.")

    def __repr__(self) -> str:
        return f"<cameo policy with {len(self.theta)} weights>"


@dataclass(frozen=True, eq=False, repr=False)
class PolicySet:
    """Policies that each succeed in their own way, best first. The set itself acts as its best."""

    params: CameoParams
    architecture: Architecture
    thetas: np.ndarray
    table: pd.DataFrame
    """A row for each policy, whose `id` is its index."""
    choices: np.ndarray
    env: EnvSpec | None
    searched_steps: int
    """The longest episode of the search."""

    @property
    def max_steps(self) -> int | None:
        return self.params.max_steps

    def __len__(self) -> int:
        return len(self.thetas)

    def __getitem__(self, index: int) -> Policy:
        if not -len(self) <= operator.index(index) < len(self):
            held = f"its ids are 0 to {len(self) - 1}" if len(self) else "no policy succeeded"
            raise NoSuchPolicy(f"the set has no policy {index}: {held}.")
        return Policy(self.architecture, self.thetas[index], self.env, self.max_steps)

    def __iter__(self) -> Iterator[Policy]:
        return (self[index] for index in range(len(self)))

    def act(self, obs: Any) -> Any:
        return self[0].act(obs)

    def act_batch(self, observations: Sequence[Any]) -> list[Any]:
        return self[0].act_batch(observations)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        self[0].check_spaces(observations, actions)

    @property
    def set_policy(self) -> dict[Any, list[int]]:
        """In a tabular env, the actions that the policies take in each state that they visit."""
        width, found = self.architecture.encoding.width, dict[Any, list[int]]()
        states = self.architecture.states(self.choices[:, :width])
        for state, action in zip(states, self.choices[:, width].tolist(), strict=True):
            found.setdefault(state, []).append(int(action) + self.architecture.actions.start)
        return found

    def save(self, folder: str | Path) -> None:
        description = {
            "algorithm": self.params.algorithm,
            "params": self.params.model_dump(),
            "architecture": self.architecture.model_dump(),
            "max_steps": self.searched_steps,
            "env": self.env and self.env.model_dump(),
        }
        weights = {"thetas": self.thetas, "choices": self.choices}
        table = {TABLE_FILE: self.table.to_parquet(index=False)}
        write_model(Path(folder), description, weights, table)

    @classmethod
    def from_stored(
        cls, params: CameoParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        architecture, table = (
            Architecture.parse(description["architecture"]),
            pd.read_parquet(folder / TABLE_FILE),
        )
        # The compiled network does not check its bounds, so the sizes must agree.
        if (
            weights["thetas"].shape != (len(table), architecture.size)
            or not architecture.is_consistent()
        ):
            raise InputError("its weights do not fit its description")
        env = description["env"] and EnvSpec.parse(description["env"])
        thetas, max_steps = weights["thetas"].astype(np.float32), int(description["max_steps"])
        return cls(params, architecture, thetas, table, weights["choices"], env, max_steps)

    def __repr__(self) -> str:
        return f"<{len(self)} cameo policies{f' on {self.env.id}' if self.env else ''}>"


class NoSuchPolicy(InputError, IndexError):
    pass
