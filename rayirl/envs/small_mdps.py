"""Small MDPs whose return distributions can be worked out by hand."""

from typing import Any, ClassVar

import gymnasium
from gymnasium.envs.toy_text.utils import categorical_sample
from gymnasium.spaces import Discrete

END = -1


class SmallMDP(gymnasium.Env[int, int]):
    """An MDP given as `moves[state][action] = [(probability, next state, reward), ...]`.

    Episodes start in state 0. `reward_scale` multiplies every reward.
    """

    moves: ClassVar[list[list[list[tuple[float, int, float]]]]]

    def __init__(self, reward_scale: float = 1.0) -> None:
        end = len(self.moves)
        self.observation_space = Discrete(end + 1)
        self.action_space = Discrete(len(self.moves[0]))
        self.P = {
            state: {
                action: [
                    (probability, end if to == END else to, reward * float(reward_scale), to == END)
                    for probability, to, reward in outcomes
                ]
                for action, outcomes in enumerate(actions)
            }
            for state, actions in enumerate(self.moves)
        }
        self.P[end] = {action: [(1.0, end, 0.0, True)] for action in self.P[0]}
        self.state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        outcomes = self.P[self.state][int(action)]
        drawn = categorical_sample([outcome[0] for outcome in outcomes], self.np_random)
        _, self.state, reward, terminated = outcomes[drawn]
        return self.state, reward, terminated, False, {}


def _one_of(*rewards: float) -> list[tuple[float, int, float]]:
    return [(1 / len(rewards), END, reward) for reward in rewards]


class Modes(SmallMDP):
    """One state, four actions: 5; 1 or 5; 1, 5 or 9; and 1 or 5 with chances 0.8 and 0.2."""

    moves = [[_one_of(5), _one_of(1, 5), _one_of(1, 5, 9), [(0.8, END, 1), (0.2, END, 5)]]]


class TwoEnds(SmallMDP):
    """Figure 4.11, top: one action earns 1, the other 5."""

    moves = [[_one_of(1), _one_of(5)]]


class TwoSteps(SmallMDP):
    """Figure 4.11, middle: a step that earns 1 comes first, so returns are 1 + gamma * (1 or 5)."""

    moves = [[[(1, 1, 1)], [(1, 2, 1)]], [_one_of(1)] * 2, [_one_of(5)] * 2]


class Bimodal(SmallMDP):
    """Figure 4.11, bottom: each action has two equally likely ends."""

    moves = [[_one_of(1, 5), _one_of(3, 8)]]


class Trimodal(SmallMDP):
    """Figure 4.12: one action with three equally likely ends."""

    moves = [[_one_of(1, 5, 9)]]


class TwinActions(SmallMDP):
    """Figure 5.1: both actions lead to states 1 and 2 alike, but only action 1 earns on the way."""

    moves = [[[(0.5, 1, r), (0.5, 2, r)] for r in (0, 1)], [_one_of(0)] * 2, [_one_of(0)] * 2]


class TwoRoutes(SmallMDP):
    """To a goal worth 20, at 2 a step: over a ledge with a 10% chance of -20, or a longer way.

    Action 0 leads from the start to the ledge, state 1. Later, it goes on and action 1 turns back.
    """

    moves = [
        [[(1, 1, -2)], [(1, 2, -2)]],
        [[(0.9, END, 20), (0.1, END, -20)], [(1, 0, -2)]],
        [[(1, 3, -2)], [(1, 0, -2)]],
        [[(1, 4, -2)], [(1, 2, -2)]],
        [[(1, 5, -2)], [(1, 3, -2)]],
        [_one_of(20), [(1, 4, -2)]],
    ]
