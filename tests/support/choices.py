"""Envs in which caution or priorities show in choices, and demonstrators for them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from scipy.special import softmax

from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.small_mdps import SmallMDP
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import ExactReturn

PRIZES = np.array([-1.0, 0.0, 0.4, 1.0])
ODDS = np.random.default_rng(1).dirichlet([0.7] * 4, (30, 2))
BETS, STATIONS = EnvSpec(id="choices:Bets"), EnvSpec(id="choices:Stations-v0")


class Bets(SmallMDP):
    """One choice between two lotteries over four terminal states."""

    def __init__(self, table=True):
        self.observation_space, self.action_space = Discrete(34), Discrete(2)
        self.initial_state_distrib = np.r_[np.full(30, 1 / 30), np.zeros(4)]
        self.outcomes = {s: {a: [(1.0, s, 0.0, True)] for a in (0, 1)} for s in range(34)}
        for s, a in np.ndindex(30, 2):
            self.outcomes[s][a] = [(p, 30 + k, PRIZES[k], True) for k, p in enumerate(ODDS[s, a])]
        self.P = self.outcomes if table else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(30))
        return self.state, {}

    def step(self, action):
        outcomes = self.outcomes[self.state][int(action)]
        _, state, reward, _ = outcomes[self.np_random.choice(4, p=[x[0] for x in outcomes])]
        return state, float(reward), True, False, {}


class Stations(gymnasium.Env):
    """Each action fills one of two tanks, which drain. The weather changes by itself."""

    observation_space = Dict({name: Box(0, 1, ()) for name in ("fuel", "water", "weather")})
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels = self.np_random.random(3)
        return self._observation(), {}

    def step(self, action):
        self.levels = (self.levels - [0.1, 0.1, 0] + self.np_random.normal(0, 0.1, 3)).clip(0, 1)
        self.levels[action] = (1 + self.levels[action]) / 2
        return self._observation(), float(self.levels @ [1, 0.4, 0]), False, False, {}

    def _observation(self):
        return dict(
            zip(self.observation_space, map(np.array, np.float32(self.levels)), strict=True)
        )


class OwnGenerator(Stations):
    def __init__(self):
        self.rng = np.random.default_rng()

    def step(self, action):
        return self._observation(), self.rng.random(), False, False, {}


gymnasium.register("Stations-v0", Stations, max_episode_steps=20)


def cvars(level, prizes=PRIZES):
    return np.array([[ExactReturn(prizes, odds).cvar(level) for odds in pair] for pair in ODDS])


def demonstrations(env_spec, act, episodes):
    evaluator = Evaluator(env_spec, 1)
    played = evaluator.play(lambda seen: [act(seen[0])], range(episodes), traced=True)
    return from_episodes("the expert", played, Encoding.of(evaluator.envs[0].observation_space))


def gambler(level, seed=0, episodes=2000):
    rng, policy = np.random.default_rng(seed), softmax(cvars(level) / 0.15, axis=1)
    return demonstrations(BETS, lambda state: rng.choice(2, p=policy[state]), episodes)


def attendant():
    return demonstrations(STATIONS, lambda x: int(0.4 * (1 - x["water"]) > 1 - x["fuel"]), 40)
