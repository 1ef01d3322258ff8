"""Playing whole episodes with a policy, many at a time."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs.recipe import EnvRecipe
from rayirl.errors import EnvError

STEPS_WITHOUT_LIMIT = 1_000

Policy = Callable[[Sequence[Any]], Sequence[Any]]
"""From a list of observations to as many actions."""


@dataclass
class Episode:
    first: Any
    last: Any
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    cut: bool = False
    """Stopped by us, since the env had not ended it."""

    def worth(self, gamma: float = 1.0) -> float:
        return float(np.dot(self.rewards, gamma ** np.arange(len(self.rewards))))


def checked_reward(reward: Any) -> float:
    value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    if not math.isfinite(value):
        raise EnvError(f"the env gave a reward of {'NaN' if math.isnan(value) else value}.")
    return value


def step_limit(env: gymnasium.Env[Any, Any]) -> int:
    """The env's own time limit, or ours where it declares none."""
    return (env.spec and env.spec.max_episode_steps) or STEPS_WITHOUT_LIMIT


def episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Reset seeds; each purpose has a stream of its own, so no episode serves two."""
    return np.random.default_rng([seed, *purpose.encode()]).integers(2**31, size=count).tolist()


class Arena:
    """Copies of one env, stepped side by side so that a policy sees a batch."""

    def __init__(self, recipe: EnvRecipe, copies: int, max_steps: int | None = None) -> None:
        self.envs = [recipe.make() for _ in range(copies)]
        self.max_steps = max_steps or step_limit(self.envs[0])

    def play(self, policy: Policy, seeds: Sequence[int]) -> list[Episode]:
        """One episode per seed, in the order of the seeds."""
        episodes: list[Episode] = []
        playing: list[tuple[gymnasium.Env[Any, Any], Episode]] = []
        idle = list(self.envs)
        while playing or len(episodes) < len(seeds):
            while idle and len(episodes) < len(seeds):
                env = idle.pop()
                obs, _ = env.reset(seed=seeds[len(episodes)])
                episodes.append(Episode(first=deepcopy(obs), last=obs))
                playing.append((env, episodes[-1]))
            actions = policy([episode.last for _, episode in playing])
            stepped, playing = playing, []
            for (env, episode), action in zip(stepped, actions, strict=True):
                if self._step(env, episode, action):
                    idle.append(env)
                else:
                    playing.append((env, episode))
        return episodes

    def _step(self, env: gymnasium.Env[Any, Any], episode: Episode, action: Any) -> bool:
        episode.last, reward, terminated, truncated, _ = env.step(action)
        episode.rewards.append(checked_reward(reward))
        if not (terminated or truncated or len(episode.rewards) >= self.max_steps):
            return False
        episode.last = deepcopy(episode.last)  # Some envs write every observation into one array.
        episode.terminated, episode.cut = bool(terminated), not (terminated or truncated)
        return True

    def close(self) -> None:
        for env in self.envs:
            env.close()


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    returns = np.array([episode.worth() for episode in episodes])
    metrics = {
        "eval/return_mean": float(returns.mean()),
        "eval/return_std": float(returns.std()),
        "eval/length_mean": float(np.mean([len(episode.rewards) for episode in episodes])),
    }
    return metrics | {"eval/cut_share": float(np.mean([episode.cut for episode in episodes]))}
