"""The training loop: collect a round of transitions, learn from them, repeat."""

import math
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from ray.exceptions import RayActorError
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import COMPONENT_LEARNER, DEFAULT_MODULE_ID
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils import metrics as keys

from rayirl.agents.model import ReturnModel
from rayirl.agents.params import STEPS_PER_ITERATION
from rayirl.algorithms.rllib.config import ALGORITHMS, QConfig
from rayirl.algorithms.rllib.ignored import notes_on_ignored
from rayirl.algorithms.rllib.learner import AGENT
from rayirl.algorithms.rllib.runner import ColumnRunner
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays, State

SAMPLING = "sampling"


class QLearning(Algorithm):
    """An iteration takes 1,000 env steps, or fewer where `last_step` or `deadline` comes first."""

    config_class: ClassVar[type[QConfig]]
    config: Any
    status: dict[str, Any]
    """What the learner last said: `env_steps`, `updates`, `epsilon`, `weights` and more."""
    learner_group: Any
    env_runner_group: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "config_class" in vars(cls):
            ALGORITHMS.setdefault(cls.config_class.params_class, cls)

    @classmethod
    def get_default_config(cls) -> QConfig:
        return cls.config_class()

    def setup(self, config: Any) -> None:
        torch.set_num_threads(max(1, int(self.config.num_cpus_for_main_process)))
        for note in notes_on_ignored(self.config):
            warnings.warn(note, stacklevel=1)
        super().setup(config)
        self.params = self.config.params
        self.last_step = self.deadline = math.inf
        self.recent_episodes: deque[Any] = deque(maxlen=100)
        self._read_status()

    def training_step(self) -> None:
        before, losses = self.status["env_steps"], []
        end = min(before + STEPS_PER_ITERATION, self.last_step)
        while (left := end - self.status["env_steps"]) > 0:
            fresh = SampleBatch(self._collect(int(min(left, self.params.steps_per_round))))
            batches = [fresh.as_multi_agent(DEFAULT_MODULE_ID)] * max(self.config.num_learners, 1)
            self.status = self.learner_group.update(batches=batches)[0]
            if self.status["loss"] is not None:
                losses.append(self.status["loss"])
            if time.monotonic() > self.deadline:
                break
        self._log(self.status["env_steps"] - before, losses)

    def get_model(self, weights: Arrays | None = None, env: EnvSpec | None = None) -> ReturnModel:
        """A copy of the current network that needs no Ray; `save` writes it for `rayirl.load`."""
        module = self.get_module()
        if env is None and isinstance(self.config.env, str) and not self.config.env_config:
            env = EnvSpec(id=self.config.env)
        return ReturnModel(
            self.params, module.encoding, module.actions, weights or self.status["weights"], env
        )

    def notes(self) -> list[str]:
        """What the user should know of the training so far."""
        return self._on_learners(lambda learner: learner.agent.notes())[0]

    def visited(self, most: int) -> np.ndarray:
        """Encoded observations from the replay buffer, evenly spread and oldest first."""

        def look(learner: Any) -> np.ndarray:
            buffer = learner.agent.buffer
            numbers = torch.arange(
                buffer.added - len(buffer), buffer.added, -(-len(buffer) // most)
            )
            return buffer.rows((numbers % buffer.capacity).to(buffer.device))["obs"].cpu().numpy()

        return self._on_learners(look)[0]

    def close_envs(self) -> None:
        """Close the envs of training, and raise any error, which `stop` would only log."""
        self._on_runners(lambda runner: runner.env.close())

    def _collect(self, steps: int) -> Arrays:
        runners = max(self.config.num_env_runners, 1)
        shares = [len(share) for share in np.array_split(np.arange(steps), runners)]
        weights, epsilon = self.status["weights"], self.status["epsilon"]

        def collect(runner: ColumnRunner) -> Any:
            share = shares[_position(runner)]
            return runner.collect(weights, share, epsilon) if share else None

        columns, episodes = zip(*filter(None, self._on_runners(collect)), strict=True)
        for ended in episodes:
            self.recent_episodes.extend(ended)
            self.metrics.log_value(
                (keys.ENV_RUNNER_RESULTS, keys.NUM_EPISODES), len(ended), reduce="sum"
            )
        return {name: np.concatenate([part[name] for part in columns]) for name in columns[0]}

    def _on_runners(self, call: Callable[[ColumnRunner], Any]) -> list[Any]:
        if not self.config.num_env_runners:
            return [call(self.env_runner)]
        results = self.env_runner_group.foreach_env_runner(
            partial(_result_or_error, call), local_env_runner=False
        )
        if len(results) < self.config.num_env_runners:
            raise RayActorError(error_msg="An env runner's process died.")
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def _on_learners(self, call: Callable[[Any], Any]) -> list[Any]:
        return [result.get() for result in self.learner_group.foreach_learner(call)]

    def _read_status(self) -> None:
        self.status = self._on_learners(lambda learner: learner.status())[0]

    def _log(self, steps: int, losses: list[float]) -> None:
        self.metrics.log_value(
            (keys.ENV_RUNNER_RESULTS, keys.NUM_ENV_STEPS_SAMPLED_LIFETIME),
            steps,
            reduce="lifetime_sum",
        )
        latest = partial(self.metrics.log_dict, reduce="item")
        returns, lengths = np.array(self.recent_episodes or [(np.nan, np.nan)]).T
        episodes = {
            f"episode_{name}_{statistic}": float(getattr(values, statistic)())
            for name, values in {"return": returns, "len": lengths}.items()
            for statistic in ("mean", "min", "max")
        }
        latest(episodes | {"epsilon": self.status["epsilon"]}, key=keys.ENV_RUNNER_RESULTS)
        learning = {
            "total_loss": float(np.mean(losses or [np.nan])),
            "lr": self.params.learning_rate(self.status["env_steps"]),
            "num_updates_lifetime": self.status["updates"],
        }
        latest(learning | self.status["diagnostics"], key=(keys.LEARNER_RESULTS, DEFAULT_MODULE_ID))
        if self.env_runner:  # RLlib evaluates, and `get_module` answers, with this runner's copy.
            self.env_runner.module.set_state(
                {f"network.{k}": v for k, v in self.status["weights"].items()}
            )

    def plain_state(self) -> State:
        """All that training depends on, as arrays and JSON values."""
        learners = self.learner_group.get_state(f"{COMPONENT_LEARNER}/{AGENT}")
        return {AGENT: learners[COMPONENT_LEARNER][AGENT], SAMPLING: self._sampling_state()}

    def restore_plain_state(self, state: State) -> None:
        self.learner_group.set_state({COMPONENT_LEARNER: {AGENT: state[AGENT]}})
        self.set_state({SAMPLING: state[SAMPLING]})

    def _sampling_state(self) -> State:
        collectors = self._on_runners(lambda runner: runner.collector.state())
        return {"collectors": collectors, "recent_episodes": list(self.recent_episodes)}

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> Any:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component(SAMPLING, components, not_components):
            state[SAMPLING] = self._sampling_state()
        return state

    def set_state(self, state: Any) -> None:
        super().set_state(state)
        if SAMPLING in state:
            self.recent_episodes.clear()
            self.recent_episodes.extend(state[SAMPLING]["recent_episodes"])
            self._on_runners(partial(_restore_collector, state[SAMPLING]["collectors"]))
        self._read_status()

    def restore_from_path(self, path: Any, *args: Any, **kwargs: Any) -> None:
        super().restore_from_path(path, *args, **kwargs)
        self._read_status()


def _result_or_error(call: Callable[[ColumnRunner], Any], runner: ColumnRunner) -> Any:
    """RLlib ends a remote runner that raises, and the cause is lost with it."""
    try:
        return call(runner)
    except Exception as error:
        error.add_note(f"On env runner {runner.worker_index}:\n{traceback.format_exc()}")
        return error


def _position(runner: ColumnRunner) -> int:
    """Remote runners count from 1. The local one is 0, and samples only when it is alone."""
    return max(runner.worker_index - 1, 0)


def _restore_collector(saved: list[State], runner: ColumnRunner) -> None:
    if _position(runner) < len(saved):
        runner.collector.restore(saved[_position(runner)])
