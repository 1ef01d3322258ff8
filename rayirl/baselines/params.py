"""What the params of all baselines share."""

from rayirl.core.params import AlgorithmParams, Env
from rayirl.core.stop import Stop
from rayirl.envs.learnt_reward import Relabelled

DEFAULT_GAMMA = 0.99
DEFAULT_SCHEDULE_STEPS = 100_000
STEPS_PER_ITERATION = 1_000
STEPS_PER_CALL = 100
"""The most env steps that a baseline is asked for at once. The time is checked between calls."""


class BaselineParams(AlgorithmParams):
    @property
    def discount(self) -> float:
        """The discount factor of the returns that its evaluation reports."""
        raise NotImplementedError

    def why_not_logged(self, metric: str, env: Env | None) -> str | None:
        if metric == "eval/learnt_return" and not isinstance(env, Relabelled):
            return "it needs reward_from"
        return None


def schedule_for(stop: Stop) -> dict[str, int]:
    """Return the `schedule_steps` that ends with `stop`, unless only seconds are limited."""
    return stop.schedule(STEPS_PER_ITERATION, env_steps_for=int)  # A baseline has no `updates`.
