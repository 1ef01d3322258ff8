"""The evaluation of a trial on the off-policy loop, and the choice of the weights to export."""

import math

import numpy as np

from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.model import ReturnModel
from rayirl.agents.notes import training_notes
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics, episode_seeds, periodic_seeds
from rayirl.envs.feature_names import feature_names
from rayirl.evaluation import figures
from rayirl.evaluation.calibration import OTHER_ENV, Calibration
from rayirl.evaluation.exact import ExactComparison, ExactSolution
from rayirl.evaluation.observed import observed_risk
from rayirl.evaluation.snapshots import FIRST_STAGE, Snapshot, keep_best, select_snapshot
from rayirl.io.storage import Arrays, State
from rayirl.returns.risk import Risk

PLOTTED_STATES = 20_000
SNAPSHOT_EXPORTED = "The model is an earlier snapshot, which played better than the final weights."
LESS_TRAINED = (
    " Its return distributions are less trained: see model/env_steps and eval/calibration_error."
)
UNTRAINED = (
    "The model is untrained: no reward but 0 was seen, or the trial ended within "
    "params.warmup_steps. Raise the stop."
)


class QEvaluator:
    def __init__(self, trial: Trial, loop: OffPolicyLoop) -> None:
        self.trial, self.loop, self.settings = trial, loop, trial.evaluation
        copies = min(loop.params.num_envs_per_env_runner * 4, self.settings.episodes)
        self.env_spec = trial.env_spec.with_config(self.settings.env_config)
        self.evaluator = Evaluator(
            self.env_spec, copies, self.settings.max_steps, self.settings.info
        )
        self.exact = ExactSolution.of(trial.env_spec, loop.params.gamma)
        self.snapshots: list[Snapshot] = []
        if trial.init_from:  # Further training can make a model worse.
            self.evaluate()

    def evaluate(self) -> Metrics:
        """Evaluate the current weights, and keep them as a snapshot if they are among the best."""
        metrics, episodes = self._evaluate_current_weights()
        params, status = self.loop.params, self.loop.status
        has_bonus = params.has_bonus(float(status.weights.get("exploration_coef", 0)))
        # Snapshots are compared by their mean return, which a risk-averse agent does not maximise.
        if (status.updates or self.trial.init_from) and params.risk == "mean" and not has_bonus:
            snapshot = self._snapshot(score=self._returns(episodes).mean())
            self.snapshots = keep_best([*self.snapshots, snapshot])
        return metrics

    def finish(self) -> Outcome:
        final = self._snapshot(score=math.nan)
        earlier = [each for each in self.snapshots if each["env_steps"] < final["env_steps"]]
        max_abs_return = self.loop.policy().network.max_abs_return
        chosen = select_snapshot(final, earlier, self._selection_returns, max_abs_return)
        model = self._model(chosen["weights"])
        seeds = episode_seeds(self.trial.seed, "final", self.settings.episodes)
        episodes = self.evaluator.play(model.act_batch, seeds)
        metrics, calibration, comparison = self._assess(model, episodes)
        metrics["model/env_steps"] = chosen["env_steps"]
        title = self.trial.title(model.gamma, chosen["env_steps"])
        plots = figures.of_predictions(comparison or calibration, title)
        if len(episodes[0].rewards) > 1 and self.loop.status.updates:
            (traced,) = self.evaluator.play(model.act_batch, seeds[:1], traced=True)
            plots["quantiles"] = figures.quantiles_along(model, traced, title)
        if model.encoding.numbers == 2:
            visited = self.loop.call_learner(lambda learner: learner.observations(PLOTTED_STATES))
            plots["visited"] = figures.visited(visited, title, feature_names(model.encoding))
        outcome = Outcome(model, metrics, plots, self._notes(episodes, calibration))
        if chosen is not final:
            outcome.notes.append(SNAPSHOT_EXPORTED + (LESS_TRAINED if model.actions.count else ""))
            outcome.training_metrics = self._evaluate_current_weights()[0]
        return outcome

    def _model(self, weights: Arrays | None = None) -> ReturnModel:
        model = self.loop.model(weights, self.trial.env_spec.with_own_reward())
        model.predicts_env_reward = not self.trial.env_spec.reward
        return model

    def _snapshot(self, score: float) -> Snapshot:
        status = self.loop.status
        return Snapshot(env_steps=status.env_steps, score=score, weights=status.weights)

    def _evaluate_current_weights(self) -> tuple[Metrics, list[Episode]]:
        """Return their metrics and episodes. An actor-critic's weights have no predictions yet."""
        predicts = bool(self.loop.actions.count)
        model, env_steps = (
            self._model() if predicts else self.loop.policy(),
            self.loop.status.env_steps,
        )
        seeds = periodic_seeds(self.trial.seed, env_steps, self.settings.periodic_episodes)
        episodes = self.evaluator.play(model.act_batch, seeds)
        return self._assess(model, episodes)[0] if predicts else self._observed(episodes), episodes

    def _selection_returns(self, weights: Arrays, stage: slice) -> np.ndarray:
        count = max(self.settings.episodes, FIRST_STAGE.stop)
        seeds = episode_seeds(self.trial.seed, "play-off", count)
        return self._returns(self.evaluator.play(self.loop.policy(weights).act_batch, seeds[stage]))

    def _returns(self, episodes: list[Episode]) -> np.ndarray:
        """Return what training maximises. Returns of a learnt reward need its discount factor."""
        gamma = self.loop.params.gamma if self.trial.env_spec.reward else 1
        return np.array([each.discounted_return(gamma) for each in episodes])

    def _assess(
        self, model: ReturnModel, episodes: list[Episode]
    ) -> tuple[Metrics, Calibration, ExactComparison | None]:
        """Return the metrics, the check against the episodes, and any against an exact solution."""
        calibration = Calibration.of(model, episodes)
        comparison = self.exact.compare(model) if self.exact else None
        metrics = self._observed(episodes) | calibration.metrics()
        if comparison:
            metrics |= comparison.metrics()
        return metrics, calibration, comparison

    def _observed(self, episodes: list[Episode]) -> Metrics:
        """Return the metrics that need no predictions."""
        params = self.loop.params
        level = Risk.of(params.risk, params.risk_level).cvar_level
        metrics = episode_metrics(episodes) | observed_risk(episodes, params.gamma, level)
        if self.trial.env_spec.reward:
            metrics["eval/learnt_return"] = float(self._returns(episodes).mean())
        return metrics

    def _notes(self, episodes: list[Episode], calibration: Calibration) -> list[str]:
        cause = "" if self.env_spec == self.trial.env_spec else OTHER_ENV
        is_trained = self.loop.status.updates or self.trial.init_from
        notes = calibration.notes(cause=cause) if is_trained else [UNTRAINED]
        return self.loop.call_learner(training_notes) + notes + self.evaluator.notes(episodes)

    def state(self) -> State:
        return {"snapshots": self.snapshots}

    def restore(self, state: State) -> None:
        self.snapshots = state["snapshots"]

    def close(self) -> None:
        self.evaluator.close()
