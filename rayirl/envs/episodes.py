"""Playing whole episodes with a policy, many at a time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs.spec import EnvSpec
from rayirl.envs.stepping import Step, step_envs
from rayirl.envs.wrapping import DEFAULT_MAX_STEPS, time_limit

Policy = Callable[[Sequence[Any]], Sequence[Any]]
"""Maps a list of observations to as many actions."""


@dataclass
class Episode:
    first_obs: Any
    last_obs: Any
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    cut: bool = False
    """Whether the evaluator truncated it at `max_steps`, since the env had not ended it."""
    env_rewards: list[float] = field(default_factory=list)
    """The env's own rewards, even where learnt ones replace them in `rewards`."""
    trace: list[tuple[Any, Any]] | None = None
    """Each step's (observation, action), if they were asked for."""

    @property
    def env_return(self) -> float:
        return sum(self.env_rewards)

    def discounted_return(self, gamma: float = 1.0) -> float:
        return discounted(self.rewards, gamma)


def discounted(rewards: Sequence[float], gamma: float) -> float:
    return float(np.dot(rewards, gamma ** np.arange(len(rewards))))


def episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Return reset seeds. Each purpose has a random stream of its own, so no episode serves two."""
    return np.random.default_rng([seed, *purpose.encode()]).integers(2**31, size=count).tolist()


def periodic_seeds(seed: int, env_steps: int, count: int) -> list[int]:
    """Return the reset seeds of an evaluation during training."""
    return episode_seeds(seed, f"look at {env_steps}", count)


class Evaluator:
    """Copies of one env, stepped side by side so that a policy sees a batch."""

    def __init__(self, env_spec: EnvSpec, copies: int, max_steps: int | None = None) -> None:
        self.envs = [env_spec.make() for _ in range(copies)]
        self.max_steps = max_steps or time_limit(self.envs[0]) or DEFAULT_MAX_STEPS

    def play(self, policy: Policy, seeds: Sequence[int], traced: bool = False) -> list[Episode]:
        """Play one episode for each seed, and return them in the order of the seeds."""
        episodes: list[Episode] = []
        playing: list[tuple[gymnasium.Env[Any, Any], Episode]] = []
        idle = list(self.envs)
        while playing or len(episodes) < len(seeds):
            while idle and len(episodes) < len(seeds):
                env = idle.pop()
                obs, _ = env.reset(seed=seeds[len(episodes)])
                episodes.append(Episode(deepcopy(obs), obs, trace=[] if traced else None))
                playing.append((env, episodes[-1]))
            envs, active = zip(*playing, strict=True)
            actions = policy([episode.last_obs for episode in active])
            for episode, action in zip(active, actions, strict=True):
                if episode.trace is not None:
                    episode.trace.append((deepcopy(episode.last_obs), copy(action)))
            playing = []
            for env, episode, step in zip(envs, active, step_envs(envs, actions), strict=True):
                if self._record(episode, step):
                    idle.append(env)
                else:
                    playing.append((env, episode))
        return episodes

    def _record(self, episode: Episode, step: Step) -> bool:
        """Add a step to its episode, and return whether that has ended."""
        episode.rewards.append(step.reward)
        episode.env_rewards.append(step.env_reward)
        is_done = step.terminated or step.truncated
        episode.terminated = step.terminated
        episode.cut = not is_done and len(episode.rewards) >= self.max_steps
        # Some envs write every observation into one array, which the next reset would overwrite.
        episode.last_obs = deepcopy(step.obs) if is_done or episode.cut else step.obs
        return is_done or episode.cut

    def notes(self, episodes: Sequence[Episode]) -> list[str]:
        if not any(episode.cut for episode in episodes):
            return []
        return [
            f"Evaluation cut episodes at {self.max_steps:,} steps. "
            "Set evaluation.max_steps to play longer ones."
        ]

    def close(self) -> None:
        with ExitStack() as stack:  # Every env is closed, even if one of them raises.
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
