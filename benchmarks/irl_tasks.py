"""The inverse-RL tasks, and their experts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from irl_envs import falling_expert

from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator, episode_seeds
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP


@dataclass(frozen=True)
class Task:
    env: str
    gamma: float
    steps: int
    episodes: int
    config: dict = field(default_factory=dict)
    rule: Callable | None = None
    """The expert, where the env has no transition table."""

    @property
    def env_spec(self):
        return EnvSpec(id=self.env, config=self.config, folder=str(Path(__file__).parent))

    @property
    def other_dynamics(self):
        return {name: not on for name, on in self.config.items() if name == "is_slippery"}

    def demos(self, seed):
        """Each seed has demonstrations of its own."""
        evaluator = Evaluator(self.env_spec, 1)
        seeds = episode_seeds(seed, "expert", self.episodes)
        played = evaluator.play(self._expert(seed), seeds, traced=True)
        return from_episodes(self.env, played, Encoding.of(evaluator.envs[0].observation_space))

    def _expert(self, seed):
        """With a table, any optimal action at random. Otherwise the `rule`."""
        table, rng = TabularMDP.of(self.env_spec.make()), np.random.default_rng(seed)
        if table:
            q = table.q_values(self.gamma)
            optimal = q >= q.max(1, keepdims=True) - 1e-9
            return lambda states: [int(rng.choice(np.flatnonzero(optimal[s]))) for s in states]
        return self.rule


def balancing_expert(observations):
    return (np.array(observations) @ [0.1, 0.3, 2, 1] > 0).astype(int).tolist()


def lake(slippery, episodes, env="FrozenLake-v1", gamma=0.9, steps=20_000):
    return Task(env, gamma, steps, episodes, {"is_slippery": slippery})


def big_lake(slippery):
    return lake(slippery, 100, "FrozenLake8x8-v1", gamma=0.97, steps=60_000)


FALL = Task("irl_envs:TimedFall-v0", 0.97, 30_000, 10, rule=falling_expert)
POLE = Task("CartPole-v1", 0.99, 30_000, 1, rule=balancing_expert)
PUSH_RIGHT = Task("CartPole-v1", 0.99, 15_000, 20, rule=lambda seen: [1] * len(seen))
TWINS = Task("rayirl/TwinActions-v0", 0.9, 5_000, 10)
