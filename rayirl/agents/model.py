"""A trained Q-network or actor-critic, with all that it needs to be used without Ray."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.evaluation_critic import CRITIC_PREFIX, EvaluationCritic
from rayirl.agents.network import ReturnNetwork
from rayirl.core.model import Player
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode
from rayirl.envs.learnt_reward import Reward, without_reward
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays
from rayirl.nn.weights import restored, weights_of
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.risk import Risk


class ReturnModel(Player):
    """Acts greedily, and predicts the distribution of any action's discounted return.

    If it was trained on a learnt reward, the returns are those of that reward.
    """

    params: OffPolicyParams

    def __init__(
        self,
        params: OffPolicyParams,
        encoding: Encoding,
        actions: Actions,
        weights: Arrays,
        env: EnvSpec | None = None,
        learnt_reward: Reward | None = None,
    ) -> None:
        self.params, self.encoding, self.actions, self.env = params, encoding, actions, env
        self.learnt_reward, self.predicts_env_reward = learnt_reward, learnt_reward is None
        build = partial(params.agent_params(actions).build_network, encoding, actions)
        self.network = restored(build, weights, runs_user_code=bool(params.encoder))
        self.critic: EvaluationCritic | None = None
        """A critic that was fitted to the policy after training, and predicts in its place."""

    @property
    def predictor(self) -> ReturnNetwork:
        """The network that predicts its returns."""
        return self.critic or self.network

    @property
    def gamma(self) -> float:
        return self.params.gamma

    @property
    def cvar_level(self) -> float:
        return self.network.risk.cvar_level

    @property
    def is_distributional(self) -> bool:
        """Whether it predicts more of a return than its mean."""
        return self.predictor.family.is_distributional

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        return self.network.greedy(obs, mask)

    def with_risk(self, risk: str, risk_level: float | None = None) -> Self:
        """Return a copy that acts by another measure. Its returns stay the trained policy's."""
        if not self.actions.count and Risk.of(risk, risk_level) != self.network.risk:
            raise InputError(
                "an actor is trained for one risk measure, and cannot act by another. Train one "
                "with that params.risk, and with this model as init_from."
            )
        if (risk == "episode_cvar") != self.has_memory:
            raise InputError(
                "a network for episode_cvar has an input that others lack, so a model cannot "
                "change to it or from it. Train one with that params.risk."
            )
        model = deepcopy(self)
        changes = {"risk": risk, "risk_level": risk_level}
        model.params = self.params.parse(self.params.model_dump() | changes)
        model.network.risk = Risk.of(risk, risk_level)
        return model

    def returns(self, obs: Any, action: Any = None) -> ReturnDistribution:
        """Predict the return of taking `action` and then acting greedily, in the reward's units.

        Without an action, the result is a batch with one distribution for each of `actions.values`,
        or for a Box the distribution of the policy's own action. It needs no mask, but what it
        predicts for an illegal action was never trained.
        """
        encoded, valid = self.encoding.encode([obs]), self.actions.values
        if action is not None and valid and np.asarray(action).tolist() not in valid:
            raise InputError(f"action {action!r} is not one of {valid[0]} to {valid[-1]}.")
        return self._returns(encoded, None if action is None else self._read([action]), 0)

    def returns_batch(
        self, observations: Sequence[Any], actions: Sequence[Any] | None = None
    ) -> ReturnDistribution:
        """As `returns`, for B observations: one batch [B], or [B, A] of all discrete actions."""
        if not len(observations):
            raise InputError("there are no observations. Give one or more.")
        encoded = self.encoding.encode(observations)
        if actions is None:
            return self._returns(encoded, None)
        if np.shape(actions)[:1] != (len(encoded),):
            raise InputError(f"give one action for each of the {len(encoded):,} observations.")
        return self._returns(encoded, self._read(actions))

    def returns_along(self, episode: Episode, steps: Sequence[int]) -> ReturnDistribution:
        """Predict the returns of the actions that were taken at these steps of a traced episode."""
        return self.returns_batch(*zip(*((episode.trace or [])[t] for t in steps), strict=True))

    def returns_at(self, episode: Episode, step: int) -> ReturnDistribution:
        """As `returns` with no action, at one step of a traced episode."""
        return self.returns((episode.trace or [])[step][0])

    def greedy_returns(self, observations: Sequence[Any], masks: Any = None) -> ReturnDistribution:
        """Predict the return [B] of acting greedily from each observation, as `act_batch` does."""
        encoded = self.encoding.encode(observations)
        greedy = self.network.greedy(encoded, self.legal(observations, masks))
        return self._returns(encoded, greedy)

    def _returns(
        self, obs: np.ndarray, action: np.ndarray | None, row: Any = ...
    ) -> ReturnDistribution:
        if action is None and not self.actions.count:
            action = self.network.greedy(obs)
        return self.predictor.returns(obs, action, row)

    def _read(self, given: Any) -> np.ndarray:
        """Convert env actions as `Actions.read` does, and refuse those outside a Box."""
        action = self.actions.read(given)
        if not self.actions.count and (found := self.actions.first_outside(action)):
            raise InputError(found[1])
        return action

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        description: dict[str, Any] = {
            "observations": self.encoding.model_dump(),
            "actions": self.actions.model_dump(),
            "predicts_env_reward": self.predicts_env_reward,
        }
        weights = weights_of(self.network)
        if self.has_inferred_spaces:
            description["inferred_spaces"] = True
        if self.critic:
            description["evaluation_critic"] = self.critic.kind
            weights |= {CRITIC_PREFIX + name: x for name, x in weights_of(self.critic).items()}
        return description, weights

    @classmethod
    def from_stored(
        cls, params: OffPolicyParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> "ReturnModel":
        encoding = Encoding.parse(description["observations"])
        actions = Actions.parse(description["actions"])
        env = description["env"] and EnvSpec.parse(description["env"])
        reward = Reward.from_stored(description, weights)
        own = {k: v for k, v in without_reward(weights).items() if not k.startswith(CRITIC_PREFIX)}
        model = params.model_class()(params, encoding, actions, own, env, reward)
        model.has_inferred_spaces = description.get("inferred_spaces", False)
        if kind := description.get("evaluation_critic"):
            model.critic = EvaluationCritic.from_stored(kind, encoding, actions, params, weights)
        model.predicts_env_reward &= description.get("predicts_env_reward", True)
        return model

    def __repr__(self) -> str:
        where = f" on {self.env.id}" if self.env else ""
        return f"<{self.params.algorithm} model{where}, gamma {self.params.gamma}>"
