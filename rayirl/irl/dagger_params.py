"""The params of `dagger`."""

import math
from typing import Annotated, Any

from pydantic import Field

from rayirl.agents.base_params import BatchSize, Rate, ScheduledParams, StepsPerUpdate, Widths
from rayirl.baselines.params import BaselineParams
from rayirl.core.params import AlgorithmParams, Env
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.utils.settings import Count, Fraction, Real


class DAggerParams(ScheduledParams, BaselineParams):
    algorithm = "dagger"
    network_params = frozenset({"hidden"})

    lr: Rate = 1e-3
    """Adam's initial learning rate."""
    max_queries: Count | None = None
    """The most states that the expert is asked about. By default, every state that is visited."""
    query_share: Annotated[Real, Field(gt=0, le=1)] = 0.8
    """`max_queries` is spread evenly over this fraction of `schedule_steps`."""
    hidden: Widths = (128, 128)
    """The widths of the hidden layers."""
    batch_size: BatchSize = 64
    """Labelled states per update."""
    steps_per_update: StepsPerUpdate = 4
    """Env steps per gradient update."""
    gamma: Fraction = 0.99
    """The discount factor of the evaluation's CVaR. Training uses no rewards."""

    @property
    def discount(self) -> float:
        return self.gamma

    def env_steps_for(self, updates: int) -> int:
        return math.ceil(updates * self.steps_per_update)

    def queries_due(self, env_steps: int) -> int:
        """Return how many queries there should have been after this many env steps."""
        if self.max_queries is None:
            return env_steps
        done = min(env_steps / (self.query_share * self.schedule_steps), 1)
        return min(math.ceil(done * self.max_queries), env_steps)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        Encoding.of(observations)
        Actions.of(actions)

    def replay_bytes(self, env: Env) -> int:
        """The labels' array is copied as it grows, and so is briefly there twice."""
        return 8 * Encoding.of(env.observation_space).width * self.queries_due(self.schedule_steps)

    def can_start_from(self, source: AlgorithmParams) -> bool:
        return source.algorithm in (self.algorithm, "bc")
