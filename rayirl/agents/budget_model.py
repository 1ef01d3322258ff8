"""The model of `risk: episode_cvar`, which acts on the rewards of the episode so far."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rayirl.agents.budget import BudgetQNetwork, remaining_budget
from rayirl.agents.model import ReturnModel
from rayirl.core.model import NEEDS_MEMORY, Actor
from rayirl.envs.episodes import Episode, discounted
from rayirl.envs.masks import best_legal
from rayirl.errors import InputError
from rayirl.returns.distribution import ReturnDistribution


class BudgetModel(ReturnModel):
    """`returns` predicts for an episode that starts at the observation that it is given."""

    network: BudgetQNetwork
    has_memory = True

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        raise InputError(NEEDS_MEMORY)

    def start_episode(self) -> Actor:
        return BudgetActor(self)

    def act_in(self, episodes: Sequence[Episode]) -> Sequence[Any]:
        masks = None if episodes[0].last_mask is None else [each.last_mask for each in episodes]
        budgets = [self.budget_after(each.rewards) for each in episodes]
        return self.act_on_budgets([each.last_obs for each in episodes], masks, budgets)

    def budget_after(self, rewards: Sequence[float]) -> float:
        """Return the budget that remains after an episode's first `rewards`."""
        earned, discount = discounted(rewards, self.gamma), self.gamma ** len(rewards)
        return float(remaining_budget(self.network.initial_budget, earned, discount))

    def act_on_budgets(
        self, observations: Sequence[Any], masks: Any, budgets: Sequence[float]
    ) -> list[Any]:
        scores = self.network.scores(self.encoding.encode(observations), np.array(budgets))
        return list(self.actions.for_env(best_legal(scores, self.legal(observations, masks))))

    def returns_along(self, episode: Episode, steps: Sequence[int]) -> ReturnDistribution:
        taken = self.actions.read([(episode.trace or [])[step][1] for step in steps])
        return self._returns_in(episode, steps, (np.arange(len(steps)), taken))

    def returns_at(self, episode: Episode, step: int) -> ReturnDistribution:
        return self._returns_in(episode, [step], 0)

    @torch.no_grad()
    def _returns_in(self, episode: Episode, steps: Sequence[int], index: Any) -> ReturnDistribution:
        """Predict with the budget that remained at each step. `index` selects from [steps, A]."""
        obs = self.encoding.encode([(episode.trace or [])[step][0] for step in steps])
        network, budgets = self.network, [self.budget_after(episode.rewards[:t]) for t in steps]
        outputs = network(network.normalize(obs, np.array(budgets)))[index]
        return network.family.distribution(outputs, float(network.return_scale))


class BudgetActor(Actor):
    model: BudgetModel

    def __init__(self, model: BudgetModel) -> None:
        super().__init__(model)
        self.rewards: list[float] = []
        self.has_acted = False

    def act(self, obs: Any, reward: float | None = None, mask: Any = None) -> Any:
        if self.has_acted and (reward is None or not math.isfinite(reward)):
            raise InputError(
                f"after the first step, give the last step's reward, not {reward}: "
                "actor.act(obs, reward=reward). For a new episode, call model.start_episode()."
            )
        if reward and not self.has_acted:
            raise InputError("no reward comes before an episode's first step. Leave it out.")
        rewards = [*self.rewards, float(reward or 0)] if self.has_acted else []
        masks, budget = None if mask is None else [mask], self.model.budget_after(rewards)
        (action,) = self.model.act_on_budgets([obs], masks, [budget])
        # These change last, so that a refused call can be repeated.
        self.rewards, self.has_acted = rewards, True
        return action
