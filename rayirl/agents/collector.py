"""Epsilon-greedy transitions from envs stepped side by side, as columns."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs.checks import checked_reward, checked_rows
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.io.storage import Arrays, State


@dataclass
class Progress:
    """An unfinished episode. Its seed and actions rebuild the env's state, with no pickle."""

    seed: int
    actions: list[int] = field(default_factory=list)
    total: float = 0.0
    """Of the env's own rewards, even where learnt ones replace them."""
    running_return: float = 0.0
    """G <- gamma * G + r. It has the size of a discounted return, and is known at once."""


class Collector:
    """Resets each env itself, so a step that hits a time limit keeps its true next observation."""

    def __init__(
        self, envs: Sequence[gymnasium.Env[Any, Any]], gamma: float, seed: np.random.SeedSequence
    ) -> None:
        self.envs, self.gamma = envs, gamma
        self.encoding = Encoding.of(envs[0].observation_space)
        space: Any = envs[0].action_space
        self.actions, self.first_action = int(space.n), int(space.start)
        self.rng = np.random.default_rng(seed)
        self.rows = np.zeros((len(envs), self.encoding.width), np.float32)
        self.episodes: list[Progress] = []

    def collect(
        self, steps: int, choose: Callable[[np.ndarray], np.ndarray], epsilon: float
    ) -> tuple[Arrays, list[tuple[float, int]]]:
        """`steps` transitions as columns, and the (return, length) of the episodes that ended."""
        if not self.episodes:
            self.episodes = [self._begin(lane) for lane in range(len(self.envs))]
        parts: list[Arrays] = []
        ended: list[tuple[float, int]] = []
        for done in range(0, steps, len(self.envs)):
            rows = self.rows[: steps - done].copy()
            actions = self.rng.integers(self.actions, size=len(rows))
            exploit = self.rng.random(len(rows)) >= epsilon
            if exploit.any():
                actions = np.where(exploit, choose(rows), actions)
            parts.append({"obs": rows, "action": actions, **self._step(actions.tolist(), ended)})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, ended

    def _step(self, actions: list[int], ended: list[tuple[float, int]]) -> Arrays:
        observations, numbers, over = [], [], []
        marks = {"episode": np.array([each.seed for each in self.episodes[: len(actions)]])}
        marks["ends"] = np.zeros(len(actions), bool)
        for lane, action in enumerate(actions):
            episode = self.episodes[lane]
            obs, reward, terminated, truncated, info = self.envs[lane].step(
                action + self.first_action
            )
            reward = checked_reward(reward)
            episode.actions.append(action)
            episode.total += checked_reward(info[ENV_REWARD]) if ENV_REWARD in info else reward
            episode.running_return = self.gamma * episode.running_return + reward
            observations.append(obs)
            numbers.append((reward, 0.0 if terminated else self.gamma, episode.running_return))
            if terminated or truncated:
                over.append(lane)
                ended.append((episode.total, len(episode.actions)))
        next_rows = self.rows[: len(actions)] = checked_rows(self.encoding, observations)
        for lane in over:
            marks["ends"][lane] = True
            self.episodes[lane] = self._begin(lane)
        columns = np.array(numbers, np.float32).T
        names = ("reward", "discount", "running_return")
        return {"next_obs": next_rows, **marks, **dict(zip(names, columns, strict=True))}

    def _begin(self, lane: int) -> Progress:
        seed = int(self.rng.integers(2**31))
        self.rows[lane] = checked_rows(self.encoding, [self.envs[lane].reset(seed=seed)[0]])
        return Progress(seed)

    def abandon_episodes(self) -> None:
        """Start afresh at the next `collect`, since something else has stepped the envs."""
        self.episodes = []

    def state(self) -> State:
        episodes = [
            asdict(each) | {"actions": np.array(each.actions, int)} for each in self.episodes
        ]
        return {"rng": self.rng.bit_generator.state, "rows": self.rows.copy(), "episodes": episodes}

    def restore(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.episodes = []
        if len(state["episodes"]) != len(self.envs):
            return
        self.rows = state["rows"].copy()
        for lane, saved in enumerate(state["episodes"]):
            episode = Progress(**saved | {"actions": saved["actions"].tolist()})
            if not self._replay(lane, episode):
                warnings.warn(
                    "The env did not repeat an episode from its seed and actions, so training "
                    "goes on from a new episode. Draw its randomness from self.np_random.",
                    stacklevel=2,
                )
                episode = self._begin(lane)
            self.episodes.append(episode)

    def _replay(self, lane: int, episode: Progress) -> bool:
        obs, _ = self.envs[lane].reset(seed=episode.seed)
        for action in episode.actions:
            obs, _, terminated, truncated, _ = self.envs[lane].step(action + self.first_action)
            if terminated or truncated:
                return False
        return np.array_equal(checked_rows(self.encoding, [obs])[0], self.rows[lane])
