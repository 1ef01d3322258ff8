"""A learnt reward, and an env that pays it. NumPy alone, so that using one needs no torch."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, Self

import gymnasium
import numpy as np

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError
from rayirl.io.storage import Arrays

ENV_REWARD, PREFIX = "env_reward", "reward."
RewardInputs = Literal["next_obs", "obs_action"]


@dataclass(frozen=True, eq=False)
class Reward:
    """r = tanh(MLP(x)) - baseline, clipped to [-1, 1]; x is what it `sees` and the terminated flag.

    A terminal state is absorbing: it pays r for ever, so the step into it is worth r / (1 - gamma),
    or `max_absorbing_factor` times r if that factor is smaller.
    """

    encoding: Encoding
    actions: Actions
    sees: RewardInputs
    gamma: float
    weights: Arrays
    """`shift` and `gain` of the numbers; `0.weight` [outputs, inputs], `0.bias`, and so on."""
    success_return: float | None = None
    """A discounted return near what the demonstrations and the trained agent earn."""
    baseline: float = 0.0
    max_absorbing_factor: float | None = None

    def __call__(
        self, obs: Any, action: Any, next_obs: Any, terminated: bool, gamma: float | None = None
    ) -> float:
        rows = self.encoding.encode([obs, next_obs])
        step = Transitions(
            rows[:1], self.actions.read([action]), rows[1:], np.array([bool(terminated)])
        )
        return float(self.rewards(step, gamma)[0])

    def worth(self, steps: Transitions, gamma: float | None = None) -> np.ndarray:
        """[N], the reward of each step under a discount, by default the one it was learnt with."""
        return self.step_rewards(steps) * np.where(
            steps.terminated, self.absorbing_factor(gamma), 1
        )

    def repeats(self, gamma: float | None = None) -> float:
        """Return the factor by which a terminal step's r is multiplied under a discount."""
        return min(1 / (1 - self.checked_gamma(gamma)), self.max_absorbing_factor or math.inf)

    def rates(self, steps: Transitions) -> np.ndarray:
        """[N], r itself. In float64, so that a step gets one reward in a batch of any size."""
        rows = steps.next_obs if self.sees == "next_obs" else steps.obs
        (first, bias), *layers = self._layers
        numbers = self.encoding.numbers
        scaled = ((rows[:, :numbers] - self.weights["shift"]) * self.weights["gain"]).clip(-10, 10)
        x = scaled @ first[:numbers] + steps.terminated[:, None] * first[-1] + bias
        for column, offset in enumerate(self._offsets[:-1], numbers):
            x += first[rows[:, column].astype(int) + offset]
        if self.sees == "obs_action":
            x += first[steps.action + self._offsets[-1]]
        for weight, bias in layers:
            x = np.maximum(x, 0) @ weight + bias
        return (np.tanh(x[:, 0]) - self.baseline).clip(-1, 1)

    def checked_gamma(self, gamma: float | None) -> float:
        if gamma is not None and not 0 <= gamma < 1:
            raise InputError(
                f"a learnt reward needs a gamma from 0 to below 1, not {gamma}: a terminal state "
                f"is worth r / (1 - gamma). It was learnt with {self.gamma:g}."
            )
        return self.gamma if gamma is None else gamma

    def check_spaces(self, observations: Any, actions: Any) -> None:
        """A reward of states alone suits any actions."""
        if Encoding.of(observations) != self.encoding:
            raise InputError(f"the reward was learnt on other observations than {observations}.")
        if self.sees == "obs_action" and Actions.of(actions) != self.actions:
            raise InputError(f"the reward was learnt on other actions than {actions}.")

    @cached_property
    def _layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (self.weights[f"{i}.weight"].T.astype(float, order="C"), self.weights[f"{i}.bias"])
            for i in range(len(self.weights) // 2 - 1)
        ]

    @cached_property
    def _offsets(self) -> list[int]:
        """Where each category's one-hot block starts, and then the action's."""
        return list(accumulate(self.encoding.categories, initial=self.encoding.numbers))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """What a model adds to its description and its weights."""
        names = ("sees", "gamma", "success_return", "baseline", "max_absorbing_factor")
        described = {name: getattr(self, name) for name in names}
        return {"reward": described}, {PREFIX + name: each for name, each in self.weights.items()}

    @classmethod
    def from_stored(cls, description: dict[str, Any], weights: Arrays) -> Self:
        own = {k.removeprefix(PREFIX): v for k, v in weights.items() if k.startswith(PREFIX)}
        encoding = Encoding.parse(description["observations"])
        actions = Actions.parse(description["actions"])
        reward = cls(encoding, actions, weights=own, **description["reward"])
        rows = np.zeros((1, encoding.width), np.float32)
        reward.rewards(
            Transitions(rows, np.zeros(1, int), rows, np.ones(1, bool))
        )  # Fails if damaged.
        return reward


class Relabelled(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Pays a learnt reward, and keeps the env's own as `info["env_reward"]`."""

    def __init__(self, env: gymnasium.Env[Any, Any], reward: Reward, gamma: float | None) -> None:
        super().__init__(env)
        reward.check_spaces(env.observation_space, env.action_space)
        self.learnt, self.gamma = reward, reward.checked_gamma(gamma)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._row = self.learnt.encoding.encode([obs])
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, own, terminated, truncated, info = self.env.step(action)
        learnt, before = self.learnt, self._row
        self._row = learnt.encoding.encode([obs])
        index = np.ravel(action) - learnt.actions.start
        step = Transitions(before, index, self._row, np.array([bool(terminated)]))
        worth = float(learnt.rewards(step, self.gamma)[0])
        return obs, worth, terminated, truncated, {ENV_REWARD: own} | info
