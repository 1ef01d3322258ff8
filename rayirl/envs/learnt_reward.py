"""A learnt reward, and a wrapper that gives it. They use NumPy alone, and need no torch."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, Self

import gymnasium
import numpy as np

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.reward_sample import SAMPLE_PREFIX, RewardSample
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError
from rayirl.io.storage import Arrays

ENV_REWARD = "env_reward"
PREFIX, PRIOR_PREFIX = "reward.", "reward_prior."
"""They mark the reward's weights, and any prior over them, among those of a stored model."""
CHUNK_ROWS = 4_096
"""Transitions that go through the network at once, which bounds the memory of its layers."""
MIN_EXPLAINED = 0.3
POOR_FIT = (
    "No linear reward explains the choices nearly as well as a clone does, so even the signs of "
    "its weights may be wrong. Add the features that the demonstrator cares about, such as the "
    "last action or a distance to a target, or leave out `reward_hidden: []`."
)
RewardInputs = Literal["next_obs", "obs_action"]


@dataclass(frozen=True, eq=False)
class Reward:
    """r = tanh(MLP(x)) - baseline, clipped to [-1, 1]; x is its `inputs` and the terminated flag.

    A terminal state is absorbing, and gives r for ever. So the reward of the step into it is
    r / (1 - gamma), or `max_absorbing_factor` * r if that factor is smaller.
    """

    encoding: Encoding
    actions: Actions
    inputs: RewardInputs
    gamma: float
    weights: Arrays
    """The normaliser's `shift` and `gain`, and the layers' `0.weight`, `0.bias` and so on."""
    success_return: float | None = None
    """A discounted return near those of the demonstrations and the trained agent."""
    baseline: float = 0.0
    max_absorbing_factor: float | None = None
    from_expected_outcomes: bool = False
    """Whether it was fitted to the expected outcomes of choices, and not to sampled steps."""
    explained_fraction: float | None = None
    """For a linear reward: its gain over chance in the choices' log-likelihood, over a clone's."""
    sample: RewardSample | None = None
    """Steps on which to explain it."""
    prior: Arrays = field(default_factory=dict)
    """Of `meta_irl`: the prior over the layers' weights, from which a new task's are learnt."""

    def __call__(
        self, obs: Any, action: Any, next_obs: Any, terminated: bool, gamma: float | None = None
    ) -> float:
        encoded = self.encoding.encode([obs, next_obs])
        step = Transitions(
            encoded[:1], self.actions.read([action]), encoded[1:], np.array([bool(terminated)])
        )
        return float(self.rewards(step, gamma)[0])

    def rewards(self, steps: Transitions[np.ndarray], gamma: float | None = None) -> np.ndarray:
        """Return the rewards [N] under a discount factor, by default the one it was learnt with."""
        return self.step_rewards(steps) * np.where(
            steps.terminated, self.absorbing_factor(gamma), 1
        )

    def absorbing_factor(self, gamma: float | None = None) -> float:
        """Return the factor by which a terminal step's r is multiplied under a discount factor."""
        return min(1 / (1 - self.checked_gamma(gamma)), self.max_absorbing_factor or math.inf)

    def step_rewards(self, steps: Transitions[np.ndarray]) -> np.ndarray:
        """Return r [N] without the absorbing factor, in float64, so batch size cannot matter."""
        if len(steps) > CHUNK_ROWS:
            starts = range(0, len(steps), CHUNK_ROWS)
            return np.concatenate([self.step_rewards(steps[i : i + CHUNK_ROWS]) for i in starts])
        obs = steps.next_obs if self.inputs == "next_obs" else steps.obs
        (first, bias), *layers = self._layers
        numbers = self.encoding.numbers
        scaled = ((obs[:, :numbers] - self.weights["shift"]) * self.weights["gain"]).clip(-10, 10)
        x = scaled @ first[:numbers] + steps.terminated[:, None] * first[-1] + bias
        for column, offset in enumerate(self._offsets[:-1], numbers):
            x += first[obs[:, column].astype(int) + offset]
        if self.inputs == "obs_action" and self.actions.count:
            x += first[steps.action + self._offsets[-1]]
        elif self.inputs == "obs_action":
            centre, gain = self.actions.scaling
            x += ((steps.action - centre) * gain).clip(-1, 1) @ first[self._offsets[-1] : -1]
        for weight, bias in layers:
            x = np.maximum(x, 0) @ weight + bias
        return (np.tanh(x[:, 0]) - self.baseline).clip(-1, 1)

    def notes(self) -> list[str]:
        is_poor = self.explained_fraction is not None and self.explained_fraction < MIN_EXPLAINED
        return [POOR_FIT] if is_poor else []

    def checked_gamma(self, gamma: float | None) -> float:
        if gamma is not None and not 0 <= gamma < 1:
            raise InputError(
                f"a learnt reward needs a gamma from 0 to below 1, not {gamma}: a terminal state "
                f"has the value r / (1 - gamma). It was learnt with {self.gamma:g}."
            )
        return self.gamma if gamma is None else gamma

    def check_spaces(self, observations: Any, actions: Any) -> None:
        """Raise an InputError for other spaces. A reward of observations alone fits any actions."""
        if Encoding.of(observations) != self.encoding:
            raise InputError(f"the reward was learnt on other observations than {observations}.")
        if self.inputs == "obs_action" and Actions.of(actions) != self.actions:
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
        """Return what a model adds to its description and to its weights."""
        described = {
            "sees": self.inputs,
            "gamma": self.gamma,
            "success_return": self.success_return,
            "baseline": self.baseline,
            "max_absorbing_factor": self.max_absorbing_factor,
            "from_expected_outcomes": self.from_expected_outcomes,
            "explained_fraction": self.explained_fraction,
        }
        weights = {PREFIX + name: each for name, each in self.weights.items()}
        weights |= {PRIOR_PREFIX + name: each for name, each in self.prior.items()}
        about_sample, sample = self.sample.stored() if self.sample else ({}, {})
        return {"reward": described} | about_sample, weights | sample

    @classmethod
    def from_stored(cls, description: dict[str, Any], weights: Arrays) -> Self | None:
        """Return a stored model's reward, if it has one."""
        if "reward" not in description:
            return None
        own = reward_weights(weights)
        encoding = Encoding.parse(description["observations"])
        actions, described = Actions.parse(description["actions"]), dict(description["reward"])
        reward = cls(encoding, actions, described.pop("sees"), weights=own, **described)
        sample = RewardSample.from_stored(description, weights)
        reward = replace(reward, sample=sample, prior=reward_weights(weights, PRIOR_PREFIX))
        # Weights of the wrong shape fail here, and not in the middle of training.
        obs = np.zeros((1, encoding.width), np.float32)
        action = np.zeros(1 if actions.count else (1, actions.columns), int)
        reward.rewards(Transitions(obs, action, obs, np.ones(1, bool)))
        return reward


def reward_weights(weights: Arrays, prefix: str = PREFIX) -> Arrays:
    """Return the reward's weights among a stored model's, or with `PRIOR_PREFIX` its prior's."""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def without_reward(weights: Arrays) -> Arrays:
    prefixes = PREFIX, PRIOR_PREFIX, SAMPLE_PREFIX
    return {name: each for name, each in weights.items() if not name.startswith(prefixes)}


class Relabelled(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives a learnt reward, and keeps the env's own as `info["env_reward"]`."""

    def __init__(self, env: gymnasium.Env[Any, Any], reward: Reward, gamma: float | None) -> None:
        super().__init__(env)
        reward.check_spaces(env.observation_space, env.action_space)
        self.learnt, self.gamma = reward, reward.checked_gamma(gamma)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._encoded_obs = self.learnt.encoding.encode([obs])
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, own, terminated, truncated, info = self.env.step(action)
        learnt, before = self.learnt, self._encoded_obs
        self._encoded_obs = learnt.encoding.encode([obs])
        index = learnt.actions.read([action]) if learnt.inputs == "obs_action" else np.zeros(1, int)
        step = Transitions(before, index, self._encoded_obs, np.array([bool(terminated)]))
        reward = float(learnt.rewards(step, self.gamma)[0])
        return obs, reward, terminated, truncated, {ENV_REWARD: own} | info
