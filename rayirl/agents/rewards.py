"""The source of the rewards that an agent maximises."""

from abc import ABC, abstractmethod

from torch import Generator, Tensor

from rayirl.agents.collector import Rollout
from rayirl.agents.replay import ReplayBuffer
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State


class RewardSource(ABC):
    """`EnvReward`, or `irl.reward_learner.RewardLearner`."""

    reads_episodes = False
    """Whether it follows replayed transitions to their successors."""

    @abstractmethod
    def __call__(self, transitions: Transitions[Tensor]) -> Tensor:
        """Return the rewards [B] of transitions that were sampled from the replay buffer."""

    @abstractmethod
    def max_abs_return(self, rollout: Rollout) -> float:
        """Return the size of the largest return that the return scale must cover."""

    @abstractmethod
    def return_range(self, replay: ReplayBuffer) -> tuple[float, float]:
        """Estimate the lowest and the highest return."""

    def observe(self, transitions: Transitions[Tensor], updates: int) -> Transitions[Tensor]:
        """Return new transitions as they should be stored, after `updates` agent updates."""
        return transitions

    def update(
        self, replay: ReplayBuffer, updates: range, env_steps: int, generator: Generator
    ) -> None:
        """Train the reward. `updates` holds the indices of the next agent updates."""

    def warm_start(self, weights: Arrays) -> None:
        """Start from the reward among a stored model's weights."""

    def export(self) -> Reward | None:
        """Return a learnt reward in the form that a model stores."""
        return None

    def notes(self) -> list[str]:
        return []

    def state(self) -> State:
        return {}

    def restore(self, state: State, updates: int) -> None:
        """Continue from `state`, which was saved after `updates` agent updates."""


class EnvReward(RewardSource):
    def __call__(self, transitions: Transitions[Tensor]) -> Tensor:
        assert transitions.reward is not None
        return transitions.reward

    def max_abs_return(self, rollout: Rollout) -> float:
        return rollout.max_abs_return

    def return_range(self, replay: ReplayBuffer) -> tuple[float, float]:
        """Bound returns by the extreme step reward for ever, plus the extreme terminal reward."""
        reward = replay.ring.columns["reward"][: len(replay)]
        terminated = replay.ring.columns["terminated"][: len(replay)]
        repeated = reward * ~terminated / max(1 - replay.params.gamma, 1e-3)
        terminal = reward * terminated
        low = min(float(repeated.min()), 0) + min(float(terminal.min()), 0)
        high = max(float(repeated.max()), 0) + max(float(terminal.max()), 0)
        return low, high
