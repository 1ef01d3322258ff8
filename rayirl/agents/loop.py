"""The training loop of every off-policy algorithm: collect, store, update, evaluate.

It needs no Ray. `OffPolicyLoop.local` runs it in this process; a trial runs the same loop with
RLlib's env runners and learners as its source and its learner.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from rayirl.agents.base_params import STEPS_PER_ITERATION, OffPolicyParams
from rayirl.agents.collector import Collector, Rollout
from rayirl.agents.dataset_sampler import DatasetSampler
from rayirl.agents.learner import Learner, LearnerStatus
from rayirl.agents.model import ReturnModel
from rayirl.agents.parallel import DataParallelGroup
from rayirl.core.params import Env
from rayirl.core.training import Budget, Metrics
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays, State
from rayirl.nn.devices import seeded

Result = TypeVar("Result")


class TransitionSource(Protocol):
    """A `Collector`, several in RLlib's env runners, or a `DatasetSampler`."""

    def collect(self, steps: int, weights: Arrays, epsilon: float) -> Rollout: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class CallLearner(Protocol):
    def __call__(self, function: Callable[[Learner], Result], /) -> Result:
        """Call `function` on each learner, wherever it is, and return the first one's result."""


class PeriodicEvaluation(NamedTuple):
    every: int
    """The env steps between evaluations."""
    evaluate: Callable[[], Metrics]


class OffPolicyLoop:
    def __init__(
        self,
        source: TransitionSource,
        call_learner: CallLearner,
        params: OffPolicyParams,
        encoding: Encoding,
        actions: Actions,
    ) -> None:
        self.source, self.call_learner, self.params = source, call_learner, params
        self.encoding, self.actions = encoding, actions
        self.status: LearnerStatus = call_learner(Learner.status)
        self.evaluation: PeriodicEvaluation | None = None
        self.recent_episodes: deque[tuple[float, int]] = deque(maxlen=100)
        self.episodes_in_iteration = 0

    def warm_start(self, weights: Arrays) -> Self:
        """Start from a stored model's weights. Call this first, also before `restore`."""
        self.call_learner(partial(Learner.warm_start, weights=weights))
        self.status = self.call_learner(Learner.status)
        return self

    def run_iteration(self, budget: Budget) -> Metrics:
        """Train for 1,000 env steps, or until the budget is used, and return the metrics."""
        start, losses = self.status.env_steps, []
        end = min(start + STEPS_PER_ITERATION, budget.env_steps)
        self.episodes_in_iteration = 0

        while self.status.env_steps < end and self.status.updates < budget.updates:
            # Collect.
            steps = int(min(end - self.status.env_steps, self._steps_left_in_round()))
            rollout = self.source.collect(steps, self.status.weights, self.status.epsilon)
            self.recent_episodes.extend(rollout.episodes)
            self.episodes_in_iteration += len(rollout.episodes)

            # Store.
            self.call_learner(partial(Learner.store, rollout=rollout))

            # Update.
            self.status = self.call_learner(partial(Learner.update, max_updates=budget.updates))
            if self.status.loss is not None:
                losses.append(self.status.loss)
            if time.monotonic() > budget.deadline:
                break

        # Evaluate.
        metrics = self._metrics(losses)
        if (
            evaluation := self.evaluation
        ) and self.status.env_steps // evaluation.every > start // evaluation.every:
            metrics |= evaluation.evaluate()
        return metrics

    def _steps_left_in_round(self) -> int:
        """Rounds count from the warm-up's end, so that their updates end where a target sync is."""
        size = self.params.steps_per_round
        return size - (self.status.env_steps - self.params.warmup_steps) % size

    def run(self, env_steps: int) -> Self:
        """Run iterations until `env_steps` have been taken since the start."""
        while self.status.env_steps < env_steps:
            self.run_iteration(Budget(env_steps))
        return self

    def model(self, weights: Arrays | None = None, env: EnvSpec | None = None) -> ReturnModel:
        """Return a model that stands alone, with the current weights or with those given.

        For an actor-critic this runs the fitted evaluation, which takes some seconds.
        """
        weights = weights or self.status.weights
        return self.policy(self.call_learner(partial(Learner.exported, weights=weights)), env)

    def policy(self, weights: Arrays | None = None, env: EnvSpec | None = None) -> ReturnModel:
        """As `model`, but quick. An actor-critic's can only act: its returns are not fitted."""
        reward = self.call_learner(lambda learner: learner.rewards.export())
        weights = weights or self.status.weights
        model_class = self.params.model_class()
        return model_class(self.params, self.encoding, self.actions, weights, env, reward)

    def _metrics(self, losses: list[float]) -> Metrics:
        returns = [episode_return for episode_return, _ in self.recent_episodes]
        return {
            "env_steps": self.status.env_steps,
            "updates": self.status.updates,
            "train/return_mean": float(np.mean(returns or [math.nan])),
            "train/loss": float(np.mean(losses or [math.nan])),
            "train/epsilon": self.status.epsilon,
            **{f"train/{name}": value for name, value in self.status.diagnostics.items()},
        }

    def sampling_state(self) -> State:
        return self.source.state() | {"recent_episodes": list(self.recent_episodes)}

    def restore_sampling(self, state: State) -> None:
        self.recent_episodes = deque(state["recent_episodes"], self.recent_episodes.maxlen)
        self.source.restore(state)

    def state(self) -> State:
        """Return all that training depends on, as arrays and JSON values."""
        return {"agent": self.call_learner(Learner.state), "sampling": self.sampling_state()}

    def restore(self, state: State) -> None:
        self.call_learner(partial(Learner.restore, state=state["agent"]))
        self.restore_sampling(state["sampling"])
        self.status = self.call_learner(Learner.status)

    @classmethod
    def local(
        cls,
        env_spec: EnvSpec,
        params: OffPolicyParams,
        seed: int,
        demos: Any = None,
        device: str = "cpu",
    ) -> Self:
        """Build a loop that runs in this process alone. `demos` is as for `read_demos`."""
        envs = [env_spec.make() for _ in range(params.num_envs_per_env_runner)]
        params = params.with_defaults_for(envs[0].action_space)
        collector = Collector(envs, params, np.random.SeedSequence(seed, spawn_key=(0,)))
        collector.act_on(device)
        return cls._in_this_process(collector, envs[0], params, seed, demos, device)

    @classmethod
    def offline(
        cls,
        sampler: DatasetSampler,
        spaces: Env,
        params: OffPolicyParams,
        seed: int,
        demos: Any = None,
        device: str = "cpu",
    ) -> Self:
        """Build a loop on a dataset, in which a step is one update. `spaces` is never stepped."""
        return cls._in_this_process(
            sampler, spaces, sampler.loop_params(params), seed, demos, device
        )

    @classmethod
    def _in_this_process(
        cls,
        source: TransitionSource,
        env: Env,
        params: OffPolicyParams,
        seed: int,
        demos: Any,
        device: str,
    ) -> Self:
        encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
        with seeded(seed):
            network = params.agent_params(actions).build_network(encoding, actions).to(device)
        make_learner = params.learner_factory(demos, lambda function: function(env))
        learner = make_learner(network, seed, DataParallelGroup())
        return cls(source, lambda function: function(learner), params, encoding, actions)
