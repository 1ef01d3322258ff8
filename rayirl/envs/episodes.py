"""Playing whole episodes with a policy, many at a time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs.checks import unseen_info
from rayirl.envs.info import PREFIX, InfoKeys, InfoLog, info_means, notes_on_info
from rayirl.envs.masks import MASK
from rayirl.envs.spec import EnvSpec
from rayirl.envs.stepping import Step, step_envs
from rayirl.envs.wrapping import DEFAULT_MAX_STEPS, time_limit
from rayirl.errors import EnvError

Policy = Callable[..., Sequence[Any]]
"""Maps a list of observations, and in a masked env a list of their masks, to as many actions."""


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
    first_mask: Any = None
    last_mask: Any = None
    masks: list[Any] = field(default_factory=list)
    """The mask of each step of the `trace`."""
    info: InfoLog = field(default_factory=lambda: InfoLog({}))

    @property
    def env_return(self) -> float:
        return sum(self.env_rewards)

    def discounted_return(self, gamma: float = 1.0) -> float:
        return discounted(self.rewards, gamma)


EpisodePolicy = Callable[[Sequence[Episode]], Sequence[Any]]
"""Maps unfinished episodes to their next actions, and so can depend on their rewards so far."""


def on_last_obs(policy: Policy, episodes: Sequence[Episode]) -> Sequence[Any]:
    """Return the actions of a policy with no memory, in unfinished episodes."""
    observations, masks = [e.last_obs for e in episodes], [e.last_mask for e in episodes]
    return policy(observations) if masks[0] is None else policy(observations, masks)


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

    def __init__(
        self,
        env_spec: EnvSpec,
        copies: int,
        max_steps: int | None = None,
        info: InfoKeys | None = None,
    ) -> None:
        self.env_spec, self.info = env_spec, info or {}
        self.unseen_info = set(self.info)
        self.envs = [env_spec.make() for _ in range(copies)]
        self.max_steps = max_steps or time_limit(self.envs[0]) or DEFAULT_MAX_STEPS

    def play(self, policy: Policy, seeds: Sequence[int], traced: bool = False) -> list[Episode]:
        """As `roll_out`, for a policy with no memory."""
        return self.roll_out(partial(on_last_obs, policy), seeds, traced)

    def roll_out(
        self, policy: EpisodePolicy, seeds: Sequence[int], traced: bool = False
    ) -> list[Episode]:
        """Play one episode for each seed, and return them in the order of the seeds."""
        episodes: list[Episode] = []
        playing: list[tuple[gymnasium.Env[Any, Any], Episode]] = []
        idle = list(self.envs)
        while playing or len(episodes) < len(seeds):
            while idle and len(episodes) < len(seeds):
                env = idle.pop()
                episodes.append(self._begin(env, seeds[len(episodes)], traced))
                playing.append((env, episodes[-1]))
            envs, active = zip(*playing, strict=True)
            actions = policy(active)
            for episode, action in zip(active, actions, strict=True):
                if episode.trace is not None:
                    episode.trace.append((deepcopy(episode.last_obs), copy(action)))
                    episode.masks.append(episode.last_mask)
            playing = []
            for env, episode, step in zip(envs, active, step_envs(envs, actions), strict=True):
                if self._record(episode, step):
                    idle.append(env)
                else:
                    playing.append((env, episode))
        self.unseen_info.difference_update(*(episode.info.values for episode in episodes))
        return episodes

    def _begin(self, env: gymnasium.Env[Any, Any], seed: int, traced: bool) -> Episode:
        obs, info = env.reset(seed=seed)
        episode = Episode(deepcopy(obs), obs, trace=[] if traced else None, info=InfoLog(self.info))
        episode.first_mask = episode.last_mask = info.get(MASK)
        return episode

    def _record(self, episode: Episode, step: Step) -> bool:
        """Add a step to its episode, and return whether that has ended."""
        episode.rewards.append(step.reward)
        episode.env_rewards.append(step.env_reward)
        episode.info.add(step.info)
        episode.last_mask = step.mask
        is_done = step.terminated or step.truncated
        episode.terminated = step.terminated
        episode.cut = not is_done and len(episode.rewards) >= self.max_steps
        # Some envs write every observation into one array, which the next reset would overwrite.
        episode.last_obs = deepcopy(step.obs) if is_done or episode.cut else step.obs
        return is_done or episode.cut

    def notes(self, episodes: Sequence[Episode]) -> list[str]:
        """Return the notes on a final evaluation, after `check_info`."""
        notes = self.check_info(episodes)
        if any(episode.cut for episode in episodes):
            notes.append(
                f"Evaluation cut episodes at {self.max_steps:,} steps. "
                "Set evaluation.max_steps to play longer ones."
            )
        return notes

    def check_info(self, episodes: Sequence[Episode]) -> list[str]:
        """Return notes on the `info` keys. Raises if one was in no episode, nor in random play."""
        if self.unseen_info and (unseen := unseen_info(self.env_spec, self.unseen_info)):
            key, hint = next(iter(unseen.items()))
            raise EnvError(
                f"the env's info never had the key '{key}', in evaluation or in random play. "
                + (hint or "Give it on every step, or do not ask for it.")
            )
        return list(notes_on_info([episode.info for episode in episodes]))

    def close(self) -> None:
        with ExitStack() as stack:  # Every env is closed, even if one of them raises.
            for env in self.envs:
                stack.callback(env.close)


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    returns = np.array([episode.env_return for episode in episodes])
    info = info_means([episode.info for episode in episodes])
    return {
        "eval/return_mean": float(returns.mean()),
        "eval/return_std": float(returns.std()),
        "eval/length_mean": float(np.mean([len(episode.rewards) for episode in episodes])),
        "eval/cut_share": float(np.mean([not episode.terminated for episode in episodes])),
        **{PREFIX + key: value for key, value in info.items()},
    }
