"""A search's task, whose scales come from a short look at the env under random actions."""

from copy import deepcopy
from typing import Any, Self

import gymnasium
import numpy as np

from rayirl.cameo.params import CameoParams
from rayirl.cameo.policy import Architecture
from rayirl.envs.actions import Actions
from rayirl.envs.checks import checked_reward, checked_rows
from rayirl.envs.encoding import Encoding
from rayirl.envs.grids import grid_shape
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.utils.settings import Settings

STEPS, REPEATS, MAX_SAME_ACTIONS = 1_000, 3, 8


class Task(Settings):
    """All that an actor needs to join a search."""

    env: EnvSpec
    params: CameoParams
    architecture: Architecture
    max_steps: int
    temperature: float
    success_return: float
    deterministic: bool
    survey_steps: int
    has_table: bool
    tabular: bool
    """Whether states and actions can be listed."""
    grid: tuple[int, int] | None
    """Rows and columns, where an observation is a cell's number or its coordinates."""

    @classmethod
    def survey(cls, env_spec: EnvSpec, params: CameoParams) -> Self:
        """The same for every seed, so that the seeds of a configuration share their cells."""
        with env_spec.make() as env:
            encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
            max_steps = params.step_limit(env)
            # The first walks repeat their actions under other seeds, to show any chance.
            walks = [_walk(env, encoding, max_steps, seed, 0) for seed in range(REPEATS)]
            while sum(len(rewards) for _, rewards in walks) < STEPS:
                walks.append(_walk(env, encoding, max_steps, len(walks), len(walks)))
            deterministic = _repeats(env, encoding, max_steps, walks)
            if found := find_mdp(env):
                deterministic = found[0].is_deterministic()
        rows = np.concatenate([found[1]] if found else [rows for rows, _ in walks]).astype(float)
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
            temperature=params.temperature or _temperature(walks, params.success_return),
            success_return=params.success_return,
            deterministic=deterministic and params.deterministic is not False,
            has_table=bool(found),
            tabular=bool(actions.count and (found or not encoding.numbers)),
            grid=grid_shape(env) if found else None,
            survey_steps=sum(len(rewards) for _, rewards in walks),
        )

    @property
    def episodes(self) -> int:
        return 1 if self.deterministic else self.params.episodes


Walk = tuple[np.ndarray, np.ndarray]


def _walk(
    env: gymnasium.Env[Any, Any], encoding: Encoding, steps: int, seed: int, actions_seed: int
) -> Walk:
    """An episode's rows and rewards. Actions are held a while, which goes further than jitter."""
    env.action_space.seed(actions_seed)
    hold = 1 + actions_seed % MAX_SAME_ACTIONS
    observations, rewards = [deepcopy(env.reset(seed=seed)[0])], []
    for step in range(steps):
        if step % hold == 0:
            action = env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action)
        observations.append(deepcopy(obs))
        rewards.append(checked_reward(reward))
        if terminated or truncated:
            break
    return checked_rows(encoding, observations), np.array(rewards)


def _repeats(
    env: gymnasium.Env[Any, Any], encoding: Encoding, steps: int, walks: list[Walk]
) -> bool:
    """Whether the same actions always gave the same episode. Adds its own walks to `walks`."""
    for index in range(1, len(walks)):
        other = walks[0]
        if index >= REPEATS:
            other = _walk(env, encoding, steps, len(walks), index)
            walks.append(other)
        if not all(map(np.array_equal, walks[index], other)):
            return False
    return True


def _temperature(walks: list[Walk], success_return: float) -> float:
    sizes = np.abs(np.concatenate([rewards for _, rewards in walks]))
    typical = 3 * np.median(sizes[sizes > 0]) if sizes.any() else np.inf
    whole = max(abs(success_return), abs(np.median([rewards.sum() for _, rewards in walks])))
    return float(min(typical, whole / 16 or (typical if sizes.any() else 1.0)))
