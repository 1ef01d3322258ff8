"""The description of a search, whose scales come from probing the env with random actions."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium import Env

from rayirl.cameo.params import CameoParams
from rayirl.cameo.policy import Architecture
from rayirl.envs.actions import Actions
from rayirl.envs.checks import checked_reward, encode_checked
from rayirl.envs.encoding import Encoding
from rayirl.envs.grids import grid_shape
from rayirl.envs.masks import MASK, sample_action
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays
from rayirl.utils.settings import Settings

PROBE_STEPS, REPLAYS, MAX_ACTION_REPEAT = 1_000, 3, 8
MAX_INITIAL_POLICIES = 64
Episode = tuple[np.ndarray, np.ndarray]
"""The encoded observations [T + 1, width] and the rewards [T] of a random episode."""


class Task(Settings):
    """All that a worker needs to join a search."""

    env: EnvSpec
    params: CameoParams
    architecture: Architecture
    max_steps: int
    temperature: float
    success_return: float
    deterministic: bool
    probe_steps: int
    """The env steps that `from_env` took, which count towards the budget."""
    has_table: bool
    """Whether the env has a transition table."""
    tabular: bool
    """Whether both states and actions are discrete."""
    grid: tuple[int, int] | None
    """The rows and columns of a gridworld, whose observation is a cell's index or coordinates."""
    initial_thetas: list[list[float]] = []
    """In a warm start, the policies from which the chains start."""

    @classmethod
    def from_env(cls, env_spec: EnvSpec, params: CameoParams) -> Self:
        """Probe the env for its observation ranges, reward scale and determinism.

        The result is the same for every seed, so that the seeds of a configuration share a grid.
        """
        with env_spec.make() as env:
            encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
            max_steps = params.step_limit(env)
            play = partial(_random_episode, env, encoding, max_steps)
            # The first episodes take the same actions under different seeds, to show randomness.
            episodes = [play(seed, 0) for seed in range(REPLAYS)]
            while sum(len(rewards) for _, rewards in episodes) < PROBE_STEPS:
                episodes.append(play(len(episodes), len(episodes)))
            deterministic = _replays_match(play, episodes)
            if mdp := find_mdp(env):
                deterministic = mdp[0].is_deterministic()
        rows = np.concatenate([mdp[1]] if mdp else [rows for rows, _ in episodes]).astype(float)
        low, high = rows.min(0), rows.max(0)
        half = np.where(high > low, (high - low) / 2, np.where(high == 0, 1, np.abs(high)))
        shift, gain = ((low + high) / 2).tolist(), (1 / half).tolist()
        assert params.success_return is not None
        return cls(
            env=env_spec,
            params=params,
            architecture=Architecture(
                encoding=encoding, actions=actions, hidden=params.hidden, shift=shift, gain=gain
            ),
            max_steps=max_steps,
            temperature=params.temperature or _temperature(episodes, params.success_return),
            success_return=params.success_return,
            deterministic=deterministic and params.deterministic is not False,
            has_table=bool(mdp),
            tabular=bool(actions.count and (mdp or not encoding.numbers)),
            grid=grid_shape(env) if mdp else None,
            probe_steps=sum(len(rewards) for _, rewards in episodes),
        )

    def starting_from(self, description: dict[str, Any], weights: Arrays) -> Self:
        """Return a warm start from a stored policy set, whose observation scaling it keeps."""
        thetas = weights["thetas"]
        spaced = thetas[:: math.ceil(len(thetas) / MAX_INITIAL_POLICIES) or 1].tolist()
        architecture = Architecture.parse(description["architecture"])
        return self.model_copy(update={"architecture": architecture, "initial_thetas": spaced})

    @property
    def episodes(self) -> int:
        """The number of episodes that score a proposal."""
        return 1 if self.deterministic else self.params.episodes


def _random_episode(
    env: Env[Any, Any], encoding: Encoding, steps: int, seed: int, actions_seed: int
) -> Episode:
    """Play random actions, each repeated for some steps, which explores further than noise does."""
    env.action_space.seed(actions_seed)
    repeat = 1 + actions_seed % MAX_ACTION_REPEAT
    obs, info = env.reset(seed=seed)
    observations, rewards, sampled_under = [deepcopy(obs)], [], None
    for step in range(steps):
        mask = info.get(MASK)
        if step % repeat == 0 or (mask is not None and (sampled_under & ~mask).any()):
            action, sampled_under = sample_action(env.action_space, mask), mask
        obs, reward, terminated, truncated, info = env.step(action)
        observations.append(deepcopy(obs))
        rewards.append(checked_reward(reward))
        if terminated or truncated:
            break
    return encode_checked(encoding, observations), np.array(rewards)


def _replays_match(play: Callable[[int, int], Episode], episodes: list[Episode]) -> bool:
    """Return whether the same actions give the same episode under another seed.

    The episodes that this plays are appended to `episodes`.
    """
    for index in range(1, len(episodes)):
        other = episodes[0]
        if index >= REPLAYS:
            other = play(len(episodes), index)
            episodes.append(other)
        if not all(map(np.array_equal, episodes[index], other)):
            return False
    return True


def _temperature(episodes: list[Episode], success_return: float) -> float:
    """Return 3 times the median nonzero |reward|, but at most 1/16 of the scale of returns.

    That scale is the larger of |success_return| and the |median return| of random episodes.
    """
    sizes = np.abs(np.concatenate([rewards for _, rewards in episodes]))
    typical = 3 * np.median(sizes[sizes > 0]) if sizes.any() else np.inf
    scale = max(abs(success_return), abs(np.median([rewards.sum() for _, rewards in episodes])))
    return float(min(typical, scale / 16 or (typical if sizes.any() else 1.0)))
