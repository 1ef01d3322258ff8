"""Tasks on which a constant reward, or a bonus where demonstrations end, does not do well."""

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from gymnasium.wrappers import TimeAwareObservation


class WindyLake(FrozenLakeEnv):
    """With the probability `wind`, a move goes to the right instead."""

    def __init__(self, wind=0, **options):
        super().__init__(**options)
        for moves in self.P.values() if wind else ():
            blown = [(wind * chance, *rest) for chance, *rest in moves[2]]
            for action, outcomes in moves.items():
                moves[action] = [((1 - wind) * chance, *rest) for chance, *rest in outcomes] + blown


class CostlyLake(WindyLake):
    """The short way to the goal leads over cells that cost 0.5 each to enter."""

    COSTLY = (1, 2, 5, 6)

    def __init__(self, is_slippery=True, wind=0):
        super().__init__(wind, desc=["SFFG", "FFFF", "FFFF", "HFFF"], is_slippery=is_slippery)
        for moves in self.P.values():
            for action, outcomes in moves.items():
                moves[action] = [
                    (chance, to, reward - 0.5 * (to in self.COSTLY), ends)
                    for chance, to, reward, ends in outcomes
                ]


class EndlessLake(WindyLake):
    """The goal pays 1 and does not end the episode: any move from it leads back to the start."""

    def __init__(self, is_slippery=True, wind=0):
        super().__init__(wind, is_slippery=is_slippery)
        goal = len(self.P) - 1
        for moves in self.P.values():
            for action, outcomes in moves.items():
                moves[action] = [(p, to, r, ends and to != goal) for p, to, r, ends in outcomes]
        self.P[goal] = {action: [(1.0, 0, 0.0, False)] for action in self.P[goal]}


class TimedFall(gymnasium.Wrapper):
    """CartPole with a clock. Each step earns 1 up to step 50, and costs 1 from then on."""

    DUE = 50

    def __init__(self):
        super().__init__(TimeAwareObservation(gymnasium.make("CartPole-v1", max_episode_steps=200)))

    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, 1.0 if obs[-1] <= self.DUE else -1.0, terminated, truncated, info


class ControlReward(gymnasium.Wrapper):
    """Pays `each_step`, and at the end a bonus of up to 1 for being near one of `ends`."""

    def __init__(self, env, each_step=0.0, ends=(), scale=1.0):
        super().__init__(env)
        self.each_step, self.ends, self.scale = each_step, np.array(ends), np.array(scale)

    def step(self, action):
        obs, own, terminated, truncated, info = self.env.step(action)
        reward = self.each_step
        if terminated and len(self.ends):
            reward += np.exp(-np.square((obs - self.ends) / self.scale).mean(1).min())
        return obs, reward, terminated, truncated, info | {"env_reward": own}


def falling_expert(observations):
    """Balances, and then pushes one way until the pole is down."""
    x = np.array(observations)
    return np.where(x[:, 4] < TimedFall.DUE - 9, x[:, 2] + 0.5 * x[:, 3] > 0, 1).tolist()


gymnasium.register("CostlyLake-v0", CostlyLake, max_episode_steps=100)
gymnasium.register("EndlessLake-v0", EndlessLake, max_episode_steps=100)
gymnasium.register("TimedFall-v0", lambda: TimedFall())
