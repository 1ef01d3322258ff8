"""The policies that a search exports. Using them needs neither Ray nor torch."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass(eq=False)
class _CameoPlayer(Player):
    params: CameoParams
    architecture: Architecture
    env: EnvSpec | None

    def __post_init__(self) -> None:
        self.encoding, self.actions = self.architecture.encoding, self.architecture.actions

    @property
    def gamma(self) -> float:
        return self.params.gamma

    @property
    def max_steps(self) -> int | None:
        return self.params.max_steps


@dataclass(eq=False)
class Policy(_CameoPlayer):
    """One policy of a set."""

    theta: np.ndarray

    def can(self, capability: Capability) -> bool:
        return capability == "act"

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        return self.architecture.act(self.theta[None], np.zeros(len(obs), int), obs, mask)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        raise InputError("a policy is stored only with its set. Save the set, and load MODEL#ID.")

    def __repr__(self) -> str:
        return f"<cameo policy with {len(self.theta)} weights>"


@dataclass(eq=False)
class PolicySet(_CameoPlayer):
    """Succeeding policies with distinct behaviours, best first. The set acts as its best policy."""

    thetas: np.ndarray
    """The weights [P, D] of the P policies."""
    table: pd.DataFrame
    """A row of statistics and descriptors for each policy."""
    state_actions: np.ndarray
    """In a tabular env, a row for each (observation, action) that some policy was seen to take."""
    search_max_steps: int
    """The episode step limit that the search used."""

    def __len__(self) -> int:
        return len(self.thetas)

    def __getitem__(self, index: int) -> Policy:
        if not -len(self) <= operator.index(index) < len(self):
            detail = f"its ids are 0 to {len(self) - 1}" if len(self) else "no policy succeeded"
            raise NoSuchPolicy(f"the set has no policy {index}: {detail}.")
        return Policy(self.params, self.architecture, self.env, self.thetas[index])

    def __iter__(self) -> Iterator[Policy]:
        return (self[index] for index in range(len(self)))

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        return self[0].choose(obs, mask)

    @property
    def set_policy(self) -> dict[Any, list[Any]]:
        """For each visited state of a tabular env, the actions that the policies take there."""
        states = self.architecture.states(self.state_actions[:, : self.encoding.width])
        actions: dict[Any, list[Any]] = {}
        values = self.actions.values
        for state, action in zip(states, self.state_actions[:, -1].tolist(), strict=True):
            actions.setdefault(state, []).append(values[int(action)])
        return actions

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        architecture = self.architecture.model_dump()
        description = {"architecture": architecture, "max_steps": self.search_max_steps}
        return description, {"thetas": self.thetas, "choices": self.state_actions}

    def other_files(self) -> dict[str, bytes]:
        return {TABLE_FILE: self.table.to_parquet(index=False)}

    @classmethod
    def from_stored(
        cls, params: CameoParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        architecture = Architecture.parse(description["architecture"])
        table = pd.read_parquet(folder / TABLE_FILE)
        thetas = weights["thetas"].astype(np.float32)
        # The compiled network does not check its bounds, so the sizes must agree.
        if thetas.shape != (len(table), architecture.size) or not architecture.is_consistent():
            raise InputError("its weights do not fit its description")
        env = description["env"] and EnvSpec.parse(description["env"])
        max_steps = int(description["max_steps"])
        return cls(params, architecture, env, thetas, table, weights["choices"], max_steps)

    def __repr__(self) -> str:
        return f"<{len(self)} cameo policies{f' on {self.env.id}' if self.env else ''}>"


class NoSuchPolicy(InputError, IndexError):
    """A policy set was asked for an id that it does not have."""
