"""Playing whole episodes with a policy, many at a time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs.checks import checked_reward
from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.envs.spec import EnvSpec
from rayirl.envs.wrapping import STEPS_WITHOUT_LIMIT, time_limit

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
    env_rewards: list[float] = field(default_factory=list)
    """The env's own, even where learnt ones replace them in `rewards`."""
    trace: list[tuple[Any, Any]] | None = None
    """Each step's (observation, action), where they are kept."""

    @property
    def env_return(self) -> float:
        return sum(self.env_rewards)

    def worth(self, gamma: float = 1.0) -> float:
        return discounted(self.rewards, gamma)


def discounted(rewards: Sequence[float], gamma: float) -> float:
    return float(np.dot(rewards, gamma ** np.arange(len(rewards))))


def episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Reset seeds; each purpose has a stream of its own, so no episode serves two."""
    return np.random.default_rng([seed, *purpose.encode()]).integers(2**31, size=count).tolist()


class Evaluator:
    """Copies of one env, stepped side by side so that a policy sees a batch."""

    def __init__(self, env_spec: EnvSpec, copies: int, max_steps: int | None = None) -> None:
        self.envs = [env_spec.make() for _ in range(copies)]
        self.max_steps = max_steps or time_limit(self.envs[0]) or STEPS_WITHOUT_LIMIT

    def play(self, policy: Policy, seeds: Sequence[int], traced: bool = False) -> list[Episode]:
        """One episode per seed, in the order of the seeds."""
        episodes: list[Episode] = []
        playing: list[tuple[gymnasium.Env[Any, Any], Episode]] = []
        idle = list(self.envs)
        while playing or len(episodes) < len(seeds):
            while idle and len(episodes) < len(seeds):
                env = idle.pop()
                obs, _ = env.reset(seed=seeds[len(episodes)])
                episodes.append(Episode(deepcopy(obs), last=obs, trace=[] if traced else None))
                playing.append((env, episodes[-1]))
            actions = policy([episode.last_obs for _, episode in playing])
            stepped, playing = playing, []
            for (env, episode), action in zip(stepped, actions, strict=True):
                if self._step(env, episode, action):
                    idle.append(env)
                else:
                    playing.append((env, episode))
        return episodes

    def _step(self, env: gymnasium.Env[Any, Any], episode: Episode, action: Any) -> bool:
        if episode.trace is not None:
            episode.trace.append((deepcopy(episode.last_obs), copy(action)))
        episode.last_obs, reward, terminated, truncated, info = env.step(action)
        episode.rewards.append(reward := checked_reward(reward))
        episode.env_rewards.append(checked_reward(info.get(ENV_REWARD, reward)))
        if not (terminated or truncated or len(episode.rewards) >= self.max_steps):
            return False
        episode.last_obs = deepcopy(
            episode.last_obs
        )  # Some envs write every observation into one array.
        episode.terminated, episode.cut = bool(terminated), not (terminated or truncated)
        return True

    def notes(self, episodes: Sequence[Episode]) -> list[str]:
        if not any(episode.cut for episode in episodes):
            return []
        return [
            f"Evaluation cut episodes at {self.max_steps:,} steps. "
            "Set evaluation.max_steps to play longer ones."
        ]

    def close(self) -> None:
        with ExitStack() as stack:  # Each is closed, though one may fail to.
            for env in self.envs:
                stack.callback(env.close)


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    returns = np.array([episode.env_return for episode in episodes])
    return {
        "eval/return_mean": float(returns.mean()),
        "eval/return_std": float(returns.std()),
        "eval/length_mean": float(np.mean([len(episode.rewards) for episode in episodes])),
        "eval/cut_share": float(np.mean([not episode.terminated for episode in episodes])),
    }
