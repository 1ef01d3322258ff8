"""A Q-learning trial: the RLlib algorithm, its evaluations, and the choice of weights to export."""

import math
import time
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import metrics as keys

from rayirl.algorithms.flow_dqn import FlowDQNConfig
from rayirl.algorithms.trial import Metrics, Outcome, Trial
from rayirl.envs.episodes import Arena, Episode, episode_metrics, episode_seeds
from rayirl.envs.recipe import EnvRecipe
from rayirl.envs.tabular import Table
from rayirl.returns import figures
from rayirl.returns.model import ReturnModel
from rayirl.returns.snapshots import Snapshot, keep_best, play_off
from rayirl.returns.truth import Calibration, Comparison, Truth
from rayirl.storage import Arrays, State

LOOKS, LOOK_EPISODES, PLAY_OFF_EPISODES = 10, 10, 30
CONFIGS = {config.params_class.algorithm: config for config in [FlowDQNConfig]}


class QTraining:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.evaluation = trial, trial.evaluation
        # RLlib calls this for any seed. Our updates are deterministic without it, and it imports
        # torch's compiler, which costs each trial's process 2 s and 70 MB.
        with patch("torch.use_deterministic_algorithms"):
            self.algo = _configure(trial).build_algo()
        self.algo.last_step = trial.stop.env_steps or math.inf
        self.every = self.evaluation.every or -(-self.algo.params.schedule_steps // LOOKS)
        copies = min(self.algo.params.num_envs_per_env_runner * 2, self.evaluation.episodes)
        recipe = trial.env.with_config(self.evaluation.env_config)
        self.arena = Arena(recipe, copies, self.evaluation.max_steps)
        self.truth = self._solve()
        self.snapshots: list[Snapshot] = []

    def step(self, seconds_left: float) -> Metrics:
        before = self.algo.status["env_steps"]
        self.algo.deadline = time.monotonic() + seconds_left
        result = self.algo.train()
        sampling = result[keys.ENV_RUNNER_RESULTS]
        learning = result[keys.LEARNER_RESULTS][DEFAULT_MODULE_ID]
        metrics = {
            "env_steps": self.algo.status["env_steps"],
            "updates": self.algo.status["updates"],
            "train/return_mean": sampling[keys.EPISODE_RETURN_MEAN],
            "train/loss": learning["total_loss"],
            "train/epsilon": sampling["epsilon"],
        }
        if metrics["env_steps"] // self.every > before // self.every:
            metrics |= self._look()
        return metrics

    def finish(self) -> Outcome:
        final = self._snapshot(score=math.nan)
        earlier = [each for each in self.snapshots if each["env_steps"] < final["env_steps"]]
        chosen = play_off(final, earlier, self._play_off_returns)
        model = self._model(chosen["weights"])
        episodes = self._play(model, "final", self.evaluation.episodes)
        metrics, check = self._assess(model, episodes)
        title = (
            f"{self.trial.env.id}, gamma {model.params.gamma:g}, {chosen['env_steps']:,} env steps"
        )
        if isinstance(check, Comparison):
            drawn = {"return_distributions": figures.densities(check, title)}
        else:
            drawn = {"calibration": figures.calibration(check, title)}
        metrics["model/env_steps"] = chosen["env_steps"]
        return Outcome(model, metrics, drawn, self._notes(episodes))

    def _look(self) -> Metrics:
        count = self.evaluation.episodes
        if not self.evaluation.every:
            count = min(count, LOOK_EPISODES)
        model = self._model(self.algo.status["weights"])
        episodes = self._play(model, f"look at {self.algo.status['env_steps']}", count)
        metrics, _ = self._assess(model, episodes)
        if self.algo.status["updates"]:
            self.snapshots = keep_best(
                [*self.snapshots, self._snapshot(metrics["eval/return_mean"])]
            )
        return metrics

    def _snapshot(self, score: float) -> Snapshot:
        status = self.algo.status
        return {"env_steps": status["env_steps"], "score": score, "weights": status["weights"]}

    def _model(self, weights: Arrays) -> ReturnModel:
        return self.algo.get_model(weights, self.trial.env)

    def _play(self, model: ReturnModel, purpose: str, count: int) -> list[Episode]:
        return self.arena.play(model.act_batch, episode_seeds(self.trial.seed, purpose, count))

    def _play_off_returns(self, weights: Arrays) -> np.ndarray:
        count = max(self.evaluation.episodes, PLAY_OFF_EPISODES)
        return np.array(
            [each.worth() for each in self._play(self._model(weights), "play-off", count)]
        )

    def _solve(self) -> Truth | None:
        with self.trial.env.make() as env:
            table = Table.of(env)
        gamma = self.algo.params.gamma
        return Truth(table, gamma) if table and table.settles(gamma) else None

    def _assess(
        self, model: ReturnModel, episodes: list[Episode]
    ) -> tuple[Metrics, Comparison | Calibration]:
        """The metrics, and the most telling check that the env allows."""
        calibration = Calibration.of(model, episodes)
        check = self.truth.compare(model) if self.truth else calibration
        return episode_metrics(episodes) | calibration.metrics() | check.metrics(), check

    def _notes(self, episodes: list[Episode]) -> list[str]:
        notes = []
        if not self.algo.status["updates"]:
            notes.append(
                "The model is untrained: no reward but 0 was seen, or the trial ended within "
                "params.warmup_steps. Raise the stop."
            )
        if any(episode.cut for episode in episodes):
            notes.append(
                f"Evaluation cut episodes at {self.arena.max_steps:,} steps. "
                "Set evaluation.max_steps to play longer ones."
            )
        return notes

    def state(self) -> State:
        return self.algo.plain_state() | {"snapshots": self.snapshots}

    def restore(self, state: State) -> None:
        self.algo.restore_plain_state(state)
        self.snapshots = state["snapshots"]

    def close(self) -> None:
        self.algo.stop()
        self.arena.close()


class RecipeEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """RLlib takes an env as a class and a config, and sends both to its runners."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(EnvRecipe.parse(dict(config)).make())


def _configure(trial: Trial) -> Any:
    resources = trial.resources
    return (
        CONFIGS[trial.algorithm]()
        .environment(RecipeEnv, env_config=trial.env.model_dump())
        .training(**trial.params)
        .debugging(seed=trial.seed, log_sys_usage=False)
        .resources(num_cpus_for_main_process=resources.cpus)
        .env_runners(
            num_env_runners=resources.env_runners, num_cpus_per_env_runner=resources.cpus_per_actor
        )
        .learners(
            num_learners=resources.learners,
            num_cpus_per_learner=resources.cpus_per_actor,
            num_gpus_per_learner=resources.gpus_per_learner,
        )
    )
