"""A trained Q-network with all that it needs to stand alone."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np

from rayirl.agents.network import QNetwork
from rayirl.agents.params import QParams
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays, write_model
from rayirl.nn.weights import restored, weights_of
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.risk import Risk


class ReturnModel:
    """Acts greedily, and predicts the discounted return of any action."""

    predicts_env_reward = True
    """False if it was trained on a learnt reward, whose returns it then predicts."""

    def __init__(
        self,
        params: QParams,
        encoding: Encoding,
        actions: range,
        weights: Arrays,
        env: EnvSpec | None = None,
    ) -> None:
        self.params, self.encoding, self.actions, self.env = params, encoding, actions, env
        self.network = restored(lambda: QNetwork(encoding, len(actions), params), weights)

    def act(self, obs: Any) -> int:
        """The best action for one observation, given as the wrapped env gives it."""
        return self.act_batch([obs])[0]

    def act_batch(self, observations: Sequence[Any]) -> list[int]:
        if not len(observations):
            return []
        chosen = self.network.greedy(self.encoding.encode(observations))
        return (chosen + self.actions.start).tolist()

    def with_risk(self, risk: str, risk_level: float | None = None) -> Self:
        """A copy that acts by another measure. Its returns stay those of the trained policy."""
        model = deepcopy(self)
        changes = {"risk": risk, "risk_level": risk_level}
        model.params = self.params.parse(self.params.model_dump() | changes)
        model.network.risk = Risk.of(risk, risk_level)
        return model

    def returns(self, obs: Any, action: int | None = None) -> ReturnDistribution:
        """The return of taking `action` and then acting greedily, in units of the reward.

        Without an action, a batch with one distribution for each.
        """
        rows = self.encoding.encode([obs])
        if action is None:
            return self.network.returns(rows, 0)
        if np.ndim(action) or action not in self.actions:
            raise InputError(
                f"action {action!r} is not one of {self.actions[0]} to {self.actions[-1]}."
            )
        return self.network.returns(rows, (0, int(action) - self.actions.start))

    def returns_batch(
        self, observations: Sequence[Any], actions: Sequence[int] | None = None
    ) -> ReturnDistribution:
        """As `returns` for B observations: one batch [B], or [B, A] without `actions`."""
        if not len(observations):
            raise InputError("there are no observations. Give one or more.")
        rows = self.encoding.encode(observations)
        if actions is None:
            return self.network.returns(rows)
        if np.shape(actions)[:1] != (len(rows),):
            raise InputError(f"give one action for each of the {len(rows):,} observations.")
        return self.network.returns(rows, (np.arange(len(rows)), self._space.read(actions)))

    def greedy_returns(self, observations: Sequence[Any]) -> ReturnDistribution:
        """[B], the return of acting greedily from each observation."""
        rows = self.encoding.encode(observations)
        return self.network.returns(rows, (np.arange(len(rows)), self.network.greedy(rows)))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        if Actions.of(actions) != self._space or Encoding.of(observations) != self.encoding:
            raise InputError("the env's spaces differ from those that the model was trained on.")

    @property
    def _space(self) -> Actions:
        return Actions(count=len(self.actions), start=self.actions.start)

    def save(self, folder: str | Path) -> None:
        write_model(Path(folder), *self.stored())

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        description = {
            "algorithm": self.params.algorithm,
            "params": self.params.model_dump(),
            "observations": self.encoding.model_dump(),
            "actions": {"start": self.actions.start, "count": len(self.actions)},
            "env": self.env and self.env.model_dump(),
            "predicts_env_reward": self.predicts_env_reward,
        }
        return description, weights_of(self.network)

    @classmethod
    def from_stored(
        cls, params: QParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        encoding, actions = Encoding.parse(description["observations"]), description["actions"]
        env = description["env"] and EnvSpec.parse(description["env"])
        choices = range(actions["start"], actions["start"] + actions["count"])
        model = cls(params, encoding, choices, weights, env)
        model.predicts_env_reward = description.get("predicts_env_reward", True)
        return model

    def __repr__(self) -> str:
        where = f" on {self.env.id}" if self.env else ""
        return f"<{self.params.algorithm} model{where}, gamma {self.params.gamma}>"
