"""The policies that a search exports. Using them needs neither Ray nor torch."""

import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rayirl.cameo.params import CameoParams
from rayirl.cameo.policy import Architecture
from rayirl.core.catalogue import Capability
from rayirl.core.model import Player
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays

TABLE_FILE = "policies.parquet"


class _CameoPlayer(Player):
    params: CameoParams

    def __init__(
        self, params: CameoParams, architecture: Architecture, env: EnvSpec | None
    ) -> None:
        self.params, self.architecture, self.env = params, architecture, env
        self.encoding, self.actions = architecture.encoding, architecture.actions

    @property
    def gamma(self) -> float:
        return self.params.gamma

    @property
    def max_steps(self) -> int | None:
        return self.params.max_steps


class Policy(_CameoPlayer):
    """One policy of a set."""

    def __init__(
        self,
        params: CameoParams,
        architecture: Architecture,
        theta: np.ndarray,
        env: EnvSpec | None,
    ) -> None:
        super().__init__(params, architecture, env)
        self.theta = theta

    def can(self, capability: Capability) -> bool:
        return capability == "act"

    def act_batch(self, observations: Sequence[Any]) -> list[Any]:
        obs = self.encoding.encode(observations)
        return list(
            self.actions.for_env(
                self.architecture.act(self.theta[None], np.zeros(len(obs), int), obs)
            )
        )

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        raise InputError("a policy is stored only with its set. Save the set, and load MODEL#ID.")

    def __repr__(self) -> str:
        return f"<cameo policy with {len(self.theta)} weights>"


class PolicySet(_CameoPlayer):
    """Policies that each succeed in their own way, best first. The set itself acts as its best."""

    def __init__(
        self,
        params: CameoParams,
        architecture: Architecture,
        thetas: np.ndarray,
        table: pd.DataFrame,
        choices: np.ndarray,
        env: EnvSpec | None,
        searched_steps: int,
    ) -> None:
        """`table` has a row for each policy, and `searched_steps` is the search's step limit."""
        super().__init__(params, architecture, env)
        self.thetas, self.table, self.choices, self.searched_steps = (
            thetas,
            table,
            choices,
            searched_steps,
        )

    def __len__(self) -> int:
        return len(self.thetas)

    def __getitem__(self, index: int) -> Policy:
        if not -len(self) <= operator.index(index) < len(self):
            held = f"its ids are 0 to {len(self) - 1}" if len(self) else "no policy succeeded"
            raise NoSuchPolicy(f"the set has no policy {index}: {held}.")
        return Policy(self.params, self.architecture, self.thetas[index], self.env)

    def __iter__(self) -> Iterator[Policy]:
        return (self[index] for index in range(len(self)))

    def act_batch(self, observations: Sequence[Any]) -> list[Any]:
        return self[0].act_batch(observations)

    @property
    def set_policy(self) -> dict[Any, list[int]]:
        """In a tabular env, the actions that the policies take in each state that they visit."""
        width, found = self.architecture.encoding.width, dict[Any, list[int]]()
        states = self.architecture.states(self.choices[:, :width])
        for state, action in zip(states, self.choices[:, width].tolist(), strict=True):
            found.setdefault(state, []).append(int(action) + self.architecture.actions.start)
        return found

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        description = {
            "architecture": self.architecture.model_dump(),
            "max_steps": self.searched_steps,
        }
        return description, {"thetas": self.thetas, "choices": self.choices}

    def other_files(self) -> dict[str, bytes]:
        return {TABLE_FILE: self.table.to_parquet(index=False)}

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
