"""A Q-learning trial: its evaluations, and the choice of weights to export."""

import math

import numpy as np

from rayirl.agents.model import ReturnModel
from rayirl.algorithms.rllib.training import RLlibTraining
from rayirl.core.trial import Metrics, Outcome, Trial
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics, episode_seeds
from rayirl.evaluation import episode_figures, figures
from rayirl.evaluation.calibration import OTHER_ENV, Calibration
from rayirl.evaluation.exact import ExactComparison, ExactSolution
from rayirl.evaluation.snapshots import HEAT, Snapshot, keep_best, select_snapshot
from rayirl.io.storage import Arrays, State

SHOWN_STATES = 20_000
SNAPSHOT_WON = (
    "The model is an earlier snapshot, which played better than the final weights. Its return "
    "distributions are less trained: see model/env_steps and eval/calibration_error."
)

UNTRAINED = (
    "The model is untrained: no reward but 0 was seen, or the trial ended within "
    "params.warmup_steps. Raise the stop."
)


class QTraining(RLlibTraining):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.evaluation = trial.evaluation
        copies = min(self.algo.params.num_envs_per_env_runner * 4, self.evaluation.episodes)
        env_spec = trial.env_spec.with_config(self.evaluation.env_config)
        self.evaluator = Evaluator(env_spec, copies, self.evaluation.max_steps)
        self.truth = ExactSolution.of(trial.env_spec, self.algo.params.gamma)
        self.snapshots: list[Snapshot] = []

    def finish(self) -> Outcome:
        final = self._snapshot(score=math.nan)
        earlier = [each for each in self.snapshots if each["env_steps"] < final["env_steps"]]
        chosen = select_snapshot(
            final, earlier, self._play_off_returns, self.model().network.max_abs_return
        )
        model = self.model(chosen["weights"])
        episodes = self._play(model, "final", self.evaluation.episodes)
        metrics, calibration, comparison = self._assess(model, episodes)
        metrics["model/env_steps"] = chosen["env_steps"]
        title = self.trial.title(chosen["env_steps"])
        drawn = figures.of_check(comparison or calibration, title)
        if len(episodes[0].rewards) > 1 and self.algo.status["updates"]:
            seeds = episode_seeds(self.trial.seed, "final", 1)
            (shown,) = self.evaluator.play(model.act_batch, seeds, traced=True)
            drawn["quantiles"] = episode_figures.quantiles_along(model, shown, title)
        if model.encoding.numbers == 2:
            drawn["visited"] = episode_figures.visited(self.algo.visited(SHOWN_STATES), title)
        outcome = Outcome(model, metrics, drawn, self._notes(episodes, calibration))
        if chosen is not final:
            outcome.notes.append(SNAPSHOT_WON)
            outcome.training_metrics = self._evaluate_current_weights()[0]
        return outcome

    def model(self, weights: Arrays | None = None) -> ReturnModel:
        model: ReturnModel = super().model(weights)
        model.predicts_env_reward = not self.trial.env_spec.reward
        return model

    def look(self) -> Metrics:
        metrics, episodes = self._evaluate_current_weights()
        params, status = self.algo.params, self.algo.status
        has_bonus = params.exploration == "curiosity" and status["weights"]["exploration_coef"] > 0
        # Snapshots are judged by their mean, which a cautious agent gives up on purpose.
        if status["updates"] and params.risk == "mean" and not has_bonus:
            self.snapshots = keep_best(
                [*self.snapshots, self._snapshot(self._returns(episodes).mean())]
            )
        return metrics

    def _evaluate_current_weights(self) -> tuple[Metrics, list[Episode]]:
        model = self.model()
        episodes = self._play(model, f"look at {self.env_steps}", self.evaluation.periodic_episodes)
        return self._assess(model, episodes)[0], episodes

    def _snapshot(self, score: float) -> Snapshot:
        status = self.algo.status
        return {"env_steps": status["env_steps"], "score": score, "weights": status["weights"]}

    def _play(self, model: ReturnModel, purpose: str, count: int) -> list[Episode]:
        return self.evaluator.play(model.act_batch, episode_seeds(self.trial.seed, purpose, count))

    def _play_off_returns(self, weights: Arrays, part: slice) -> np.ndarray:
        seeds = episode_seeds(self.trial.seed, "play-off", max(self.evaluation.episodes, HEAT.stop))
        return self._returns(self.evaluator.play(self.model(weights).act_batch, seeds[part]))

    def _returns(self, episodes: list[Episode]) -> np.ndarray:
        """What training is after. A learnt reward means something only under its discount."""
        gamma = self.algo.params.gamma if self.trial.env_spec.reward else 1
        return np.array([each.discounted_return(gamma) for each in episodes])

    def _assess(
        self, model: ReturnModel, episodes: list[Episode]
    ) -> tuple[Metrics, Calibration, ExactComparison | None]:
        """The metrics, the check against the episodes, and any against an exact solution."""
        calibration = Calibration.of(model, episodes)
        comparison = self.truth.compare(model) if self.truth else None
        metrics = episode_metrics(episodes) | calibration.metrics()
        if comparison:
            metrics |= comparison.metrics()
        if self.trial.env_spec.reward:
            metrics["eval/learnt_return"] = float(self._returns(episodes).mean())
        return metrics, calibration, comparison

    def _notes(self, episodes: list[Episode], calibration: Calibration) -> list[str]:
        if self.algo.status["updates"]:
            evaluated = self.trial.env_spec.with_config(self.evaluation.env_config)
            notes = calibration.notes(cause="" if evaluated == self.trial.env_spec else OTHER_ENV)
        else:
            notes = [UNTRAINED]
        return self.notes() + notes + self.evaluator.notes(episodes)

    def state(self) -> State:
        return super().state() | {"snapshots": self.snapshots}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.snapshots = state["snapshots"]

    def close(self) -> None:
        super().close()
        self.evaluator.close()
