"""The bases of trained models, as `rayirl.load` returns them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rayirl.core.catalogue import Capability, find_algorithm
from rayirl.core.params import AlgorithmParams
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode, on_last_obs
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.masks import in_mapping, read_mask
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays, write_model

DEFAULT_CVAR_LEVEL = 0.1
NEEDS_MEMORY = (
    "with risk: episode_cvar, an action depends on the episode's rewards so far, and not on the "
    "observation alone. In Python, call actor = model.start_episode() at each reset, and then "
    "actor.act(obs, reward=last_reward). For a policy with no memory, train with risk: cvar."
)


class NoReward(InputError, AttributeError):
    """A model that learnt no reward was asked for one."""


class Model(ABC):
    """A subclass also has `from_stored(params, description, weights, folder)`, to load it."""

    params: AlgorithmParams

    def can(self, capability: Capability) -> bool:
        return capability in find_algorithm(self.params.algorithm).capabilities

    @abstractmethod
    def predict(self, inputs: Any) -> np.ndarray:
        """Answer a request to the model as MLflow serves it: one result for each row."""

    @abstractmethod
    def save(self, folder: str | Path) -> None: ...


class Player(Model):
    """A model that acts in an env."""

    encoding: Encoding
    actions: Actions
    env: EnvSpec | None
    learnt_reward: Reward | None = None
    predicts_env_reward = False
    """Whether it predicts returns, and these are of the env's own reward."""
    has_inferred_spaces = False
    """Whether it was trained on logs with no env."""
    has_memory = False
    """Whether it acts on an episode's earlier rewards, and so only through `start_episode`."""

    @property
    def gamma(self) -> float:
        """The discount factor of the returns that its evaluation reports."""
        return 1.0

    @property
    def cvar_level(self) -> float:
        """The level of the CVaR that its evaluation reports."""
        return DEFAULT_CVAR_LEVEL

    @property
    def max_steps(self) -> int | None:
        """The step at which its episodes are truncated, if not at the env's time limit."""
        return None

    @property
    def reward(self) -> Reward:
        if self.learnt_reward is None:
            name = self.params.algorithm
            raise NoReward(f"{name} learns no reward. Train dist_irl on demonstrations.")
        return self.learnt_reward

    @property
    def needs_mask(self) -> bool:
        """Whether it was trained with masks, and so has learnt nothing about illegal actions."""
        return bool(self.env and self.env.action_mask)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """Return the action for one observation, given as the wrapped env gives it.

        `mask` has 1 for each legal action. A model that was trained with masks needs one, here or
        as the observation's `action_mask`.
        """
        return self.act_batch([obs], None if mask is None else [mask])[0]

    def act_batch(self, observations: Sequence[Any], masks: Any = None) -> list[Any]:
        """As `act`, for B observations and B masks."""
        if not len(observations):
            return []
        obs, mask = self.encoding.encode(observations), self.legal(observations, masks)
        return list(self.actions.for_env(self.choose(obs, mask)))

    def start_episode(self) -> "Actor":
        """Return what acts in one episode. It serves every model, with memory or without."""
        return Actor(self)

    def act_in(self, episodes: Sequence[Episode]) -> Sequence[Any]:
        """Return the next action of each unfinished episode."""
        return on_last_obs(self.act_batch, episodes)

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Map encoded observations and any mask [B, A] to action indices [B], or [B, columns]."""
        raise NotImplementedError

    def legal(self, observations: Sequence[Any], masks: Any) -> np.ndarray | None:
        """Return the checked masks [B, A] for B observations, or None if none apply."""
        if masks is None and not self.needs_mask:
            return None
        masks = list(map(in_mapping, observations)) if masks is None else masks
        if any(mask is None for mask in masks):
            raise InputError(
                "this model was trained with action masks, and cannot tell illegal actions without "
                "one. Call act(obs, mask=mask), with 1 for each legal action, or in a request to "
                "MLflow give the columns obs and mask."
            )
        if not self.actions.count:
            raise InputError("a mask needs discrete actions, and this model's are continuous.")
        if len(masks) != len(observations):
            raise InputError(f"give one mask for each of the {len(observations):,} observations.")
        legal = np.array([read_mask(mask, self.actions) for mask in masks])
        if not legal.any(1).all():
            raise InputError("the mask allows no action. Give 1 for each legal action.")
        return legal

    def predict(self, inputs: Any) -> np.ndarray:
        """Act on a list of observations, or on a table with a column for each key or entry."""
        from rayirl.core.requests import read_request  # It imports pandas.

        return np.array(self.act_batch(*read_request(inputs, self.encoding, self.needs_mask)))

    def fits(self, encoding: Encoding, actions: Actions) -> bool:
        """Return whether it can act in an env with these observations and actions.

        Of spaces that were inferred from logs, only the sizes and the logged actions are compared.
        """
        if not self.has_inferred_spaces:
            return (encoding, actions) == (self.encoding, self.actions)
        if (encoding.width, actions.columns) != (self.encoding.width, self.actions.columns):
            return False
        logged = set(self.actions.values) if not actions.sizes else set()
        return not actions.count or (bool(logged) and logged <= set(actions.values))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        if not self.fits(Encoding.of(observations), Actions.of(actions)):
            raise InputError("the env's spaces differ from those that the model was trained on.")

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return the subclass's own entries of model.json, and its weights."""
        raise NotImplementedError

    def other_files(self) -> dict[str, bytes]:
        """Return any further files of the model's folder, by name."""
        return {}

    def save(self, folder: str | Path) -> None:
        description, weights = self.stored()
        env = self.env and self.env.model_dump()
        common = {"algorithm": self.params.algorithm, "params": self.params.model_dump()}
        reward, reward_weights = self.learnt_reward.stored() if self.learnt_reward else ({}, {})
        description = common | {"env": env} | description | reward
        write_model(Path(folder), description, weights | reward_weights, self.other_files())


class Actor:
    """A model's policy within one episode."""

    def __init__(self, model: Player) -> None:
        self.model = model

    def act(self, obs: Any, reward: float | None = None, mask: Any = None) -> Any:
        """Return the next action. `reward` is that of the step before, and none on the first."""
        return self.model.act(obs, mask)
