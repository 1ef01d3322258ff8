"""Small MDPs whose return distributions can be worked out by hand. Figures are the thesis's."""

from typing import Any, ClassVar

import gymnasium
from gymnasium.envs.toy_text.utils import categorical_sample
from gymnasium.spaces import Discrete

END = -1
"""The next state of an outcome that ends the episode."""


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
        sampled = categorical_sample([outcome[0] for outcome in outcomes], self.np_random)
        _, self.state, reward, terminated = outcomes[sampled]
        return self.state, reward, terminated, False, {}


def _one_of(*rewards: float) -> list[tuple[float, int, float]]:
    """Return outcomes that end the episode with one of `rewards`, all equally likely."""
    return [(1 / len(rewards), END, reward) for reward in rewards]


class Modes(SmallMDP):
    """One state and four actions: 5; 1 or 5; 1, 5 or 9; 1 or 5 with probabilities 0.8 and 0.2."""

    moves = [[_one_of(5), _one_of(1, 5), _one_of(1, 5, 9), [(0.8, END, 1), (0.2, END, 5)]]]


class TwoEnds(SmallMDP):
    """Figure 4.11, top: one action earns 1, the other 5."""

    moves = [[_one_of(1), _one_of(5)]]


class TwoSteps(SmallMDP):
    """Figure 4.11, middle: a step that earns 1 comes first, so returns are 1 + gamma * (1 or 5)."""

    moves = [[[(1, 1, 1)], [(1, 2, 1)]], [_one_of(1)] * 2, [_one_of(5)] * 2]


class Bimodal(SmallMDP):
    """Figure 4.11, bottom: each action has two equally likely rewards."""

    moves = [[_one_of(1, 5), _one_of(3, 8)]]


class Trimodal(SmallMDP):
    """Figure 4.12: one action with three equally likely rewards."""

    moves = [[_one_of(1, 5, 9)]]


class TwinActions(SmallMDP):
    """Figure 5.1: both actions have the same transitions, but only action 1 earns a reward."""

    moves = [[[(0.5, 1, r), (0.5, 2, r)] for r in (0, 1)], [_one_of(0)] * 2, [_one_of(0)] * 2]


class TwoRoutes(SmallMDP):
    """A short, risky route and a long, safe one to a goal worth 20. Other steps cost 2.

    From the start, action 0 leads to a ledge (state 1), which gives -20 in place of the goal with
    probability 0.1, and action 1 takes the safe route. In later states, action 0 moves forward and
    action 1 turns back.
    """

    moves = [
        [[(1, 1, -2)], [(1, 2, -2)]],
        [[(0.9, END, 20), (0.1, END, -20)], [(1, 0, -2)]],
        [[(1, 3, -2)], [(1, 0, -2)]],
        [[(1, 4, -2)], [(1, 2, -2)]],
        [[(1, 5, -2)], [(1, 3, -2)]],
        [_one_of(20), [(1, 4, -2)]],
    ]


class CoinThenGamble(SmallMDP):
    """A coin pays 0 or 10. Then action 0 pays 4, and action 1 pays 0 or 10 again.

    With gamma 1, the best CVaR at 0.75 is 8, by gambling only after a 0. Without memory it is 7.33.
    """

    moves = [[[(0.5, 1, 0), (0.5, 1, 10)]] * 2, [_one_of(4), _one_of(0, 10)]]
