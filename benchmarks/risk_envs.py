"""Tasks in which caution matters, and one whose reward is linear in named features."""

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformObservation

from rayirl.envs.small_mdps import END, SmallMDP


class TenGambles(SmallMDP):
    """At each of ten steps: 1 for sure, 0 or 3, or -2 or 6. The state is only the step."""

    moves = [
        [[(1, to, 1)], [(0.5, to, 0), (0.5, to, 3)], [(0.5, to, -2), (0.5, to, 6)]]
        for to in [*range(1, 10), END]
    ]


class Lotteries(SmallMDP):
    """One choice between two random lotteries over five outcomes, which are terminal states."""

    PRIZES = (-1, -0.3, 0.1, 0.5, 1)

    def __init__(self, draw=0, choices=200):
        self.chances = np.random.default_rng(draw).dirichlet([0.7] * 5, (choices, 2))
        self.observation_space, self.action_space = Discrete(choices + 5), Discrete(2)
        self.initial_state_distrib = np.r_[np.full(choices, 1 / choices), np.zeros(5)]
        self.P = {s: {a: [(1.0, s, 0.0, True)] for a in (0, 1)} for s in range(choices + 5)}
        for state, action in np.ndindex(choices, 2):
            outcomes = enumerate(zip(self.chances[state, action], self.PRIZES, strict=True))
            self.P[state][action] = [(p, choices + k, prize, True) for k, (p, prize) in outcomes]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(len(self.chances)))
        return self.state, {}


def described_lotteries(draw=0, choices=2_000):
    """The same with no table: an observation is the ten probabilities, and then the outcome."""
    env = Lotteries(draw, choices)
    rows = np.zeros((choices + 5, 15), np.float32)
    rows[:choices, :10], rows[choices:, 10:] = env.chances.reshape(-1, 10), np.eye(5)
    return TransformObservation(env, rows.__getitem__, Box(0, 1, (15,)))


class Hazards(FrozenLakeEnv):
    """A grid whose steps cost 0.05 and whose goal pays 1. A cell `X` may cost 1 to enter."""

    MAP = ("SSXSG", "SXXXS", "SSXSS", "SSSXS", "SSSSS")

    def __init__(self):
        super().__init__(desc=self.MAP, is_slippery=False)
        cells = "".join(self.MAP)
        for state, moves in self.P.items():
            for action, ((_, to, reward, ends),) in moves.items():
                chance = (0.05 + 0.05 * (to % 4)) * (cells[to] == "X")
                outcomes = [(1 - chance, to, reward - 0.05, ends), (chance, to, -1.05, ends)]
                moves[action] = moves[action] if cells[state] == "G" else outcomes


class Driving(gymnasium.Env):
    """A car follows another on a drifting lane. The reward is linear in what it observes.

    Actions: coast, accelerate, brake, steer to the centre, and ease the ride.
    """

    WEIGHTS = {"speed": 1.0, "tailgating": -0.6, "offset": -0.35, "roughness": -0.15, "radio": 0.0}

    def __init__(self):
        self.observation_space = Dict({name: Box(0, 1, ()) for name in self.WEIGHTS})
        self.action_space = Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.random(5)
        return self._observation(), {}

    def step(self, action):
        self.state = self.moved(self.state, action, self.np_random.normal(size=5))
        reward = float(self.state @ list(self.WEIGHTS.values()))
        return self._observation(), reward, False, False, {}

    @staticmethod
    def moved(state, action, noise):
        """Each feature drifts to its worse end, and an action takes one halfway to its better."""
        after = state + 0.06 * np.array([-1, 1, 1, 1, 0]) + 0.08 * noise
        is_chosen = np.asarray(action)[..., None] == np.array([1, 2, 3, 4, -1])
        return np.where(is_chosen, (after + np.array([1, 0, 0, 0, 0])) / 2, after).clip(0, 1)

    def _observation(self):
        return dict(zip(self.WEIGHTS, map(np.array, self.state.astype(np.float32)), strict=True))


gymnasium.register("Hazards-v0", Hazards, max_episode_steps=30)
gymnasium.register("Driving-v0", Driving, max_episode_steps=50)
