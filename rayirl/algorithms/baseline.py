"""A trial of another library's algorithm, whose checkpoint may not hold all of its state."""

from abc import ABC, abstractmethod

from rayirl.algorithms.policy_training import PolicyTraining
from rayirl.core.training import Outcome
from rayirl.envs.episodes import episode_seeds
from rayirl.io.storage import State

RESUMED = (
    "This trial resumed from a checkpoint, so it differs from an uninterrupted run with its seed."
)


class BaselineTraining(PolicyTraining, ABC):
    lost_on_resume: str
    """A sentence on what a checkpoint does not hold."""
    is_resumed = False

    @abstractmethod
    def agent_state(self) -> State: ...

    @abstractmethod
    def restart(self, seed: int, state: State) -> None:
        """Replace the agent by one with this seed and this state."""

    def finish(self) -> Outcome:
        outcome = super().finish()
        if self.is_resumed:
            outcome.notes.insert(0, f"{RESUMED} {self.lost_on_resume}")
        return outcome

    def training_seed(self) -> int:
        """Return a seed for training from here on, so that a resumed trial repeats no episode."""
        return episode_seeds(self.trial.seed, f"train from {self.env_steps}", 1)[0]

    def state(self) -> State:
        return {"env_steps": self.env_steps, "agent": self.agent_state()}

    def restore(self, state: State) -> None:
        self.env_steps, self.is_resumed = state["env_steps"], True
        self.restart(self.training_seed(), state["agent"])
