"""The model that `bc`, `dagger` and `maxent_irl` export."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from rayirl.core.model import Player
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Reward, without_reward
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays
from rayirl.irl.cloning import PolicyNetwork
from rayirl.irl.dagger_params import DAggerParams
from rayirl.irl.demo_params import OfflineParams
from rayirl.nn.weights import restored, weights_of


class PolicyModel(Player):
    """A policy without values: a behavioural clone, or the soft-optimal policy of `maxent_irl`."""

    params: OfflineParams | DAggerParams

    def __init__(
        self,
        params: OfflineParams | DAggerParams,
        network: PolicyNetwork,
        env: EnvSpec | None,
        learnt_reward: Reward | None,
    ) -> None:
        self.params = params
        self.network = network
        self.env, self.has_inferred_spaces = env, env is None
        self.learnt_reward = learnt_reward
        self.encoding, self.actions = network.encoding, network.actions

    @property
    def gamma(self) -> float:
        return self.params.gamma

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Return the most likely legal action for each observation."""
        return self.network.greedy(obs, mask)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        description = {
            "observations": self.encoding.model_dump(),
            "actions": self.actions.model_dump(),
            "hidden": self.network.hidden,
        }
        return description, weights_of(self.network)

    @classmethod
    def from_stored(
        cls,
        params: OfflineParams | DAggerParams,
        description: dict[str, Any],
        weights: Arrays,
        folder: Path,
    ) -> Self:
        encoding = Encoding.parse(description["observations"])
        actions = Actions.parse(description["actions"])
        hidden = tuple(description["hidden"])
        policy_weights = without_reward(weights)
        network = restored(lambda: PolicyNetwork(encoding, actions, hidden), policy_weights)
        env = description["env"] and EnvSpec.parse(description["env"])
        return cls(params, network, env, Reward.from_stored(description, weights))

    def __repr__(self) -> str:
        return f"<{self.params.algorithm} model{f' on {self.env.id}' if self.env else ''}>"
