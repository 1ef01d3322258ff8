"""The evaluation of a trial on the off-policy loop, and the choice of the weights to export."""

import math
from copy import copy
from functools import partial

import numpy as np

from rayirl.agents.evaluation_critic import EvaluationCritic
from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.model import ReturnModel
from rayirl.agents.notes import training_notes
from rayirl.agents.refitting import refitted_weights
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.episodes import Episode, episode_seeds
from rayirl.envs.feature_names import feature_names
from rayirl.evaluation import figures
from rayirl.evaluation.calibration import Calibration
from rayirl.evaluation.env_evaluation import EnvEvaluation
from rayirl.evaluation.snapshots import FIRST_STAGE, Snapshot, keep_best, select_snapshot
from rayirl.io.storage import Arrays, State

PLOTTED_STATES = 20_000
SNAPSHOT_EXPORTED = "The model is an earlier snapshot, which played better than the final weights."
LESS_TRAINED = (
    "A snapshot's return distributions are less trained: see model/env_steps and "
    "eval/calibration_error."
)
START_EXPORTED = (
    "The model is that of init_from, which played better than the trained weights. "
    "Lower lr, or raise the stop."
)
UNTRAINED = (
    "The model is untrained: no reward but 0 was seen, or the trial ended within "
    "params.warmup_steps. Raise the stop."
)


class QEvaluator:
    def __init__(self, trial: Trial, loop: OffPolicyLoop) -> None:
        self.trial, self.loop = trial, loop
        self.env = EnvEvaluation(trial, loop.params, loop.params.num_envs_per_env_runner * 4)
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
            snapshot = self._snapshot(score=self.env.returns(episodes).mean())
            self.snapshots = keep_best([*self.snapshots, snapshot])
        return metrics

    def finish(self) -> Outcome:
        final = self._snapshot(score=math.nan)
        earlier = [each for each in self.snapshots if each["env_steps"] < final["env_steps"]]
        max_abs_return = self.loop.policy().network.max_abs_return
        chosen = select_snapshot(final, earlier, self._selection_returns, max_abs_return)
        model = self._model(chosen["weights"])
        episodes = self.env.play_final(model)
        if model.actions.count and self.loop.status.updates and not self.env.is_other_env:
            model = self._with_best_predictions(model, chosen["weights"], episodes)
        title = self.trial.title(model.gamma, chosen["env_steps"])
        is_trained = bool(self.loop.status.updates or self.trial.init_from)
        outcome = self.env.outcome(model, episodes, title, is_trained)
        outcome.metrics["model/env_steps"] = chosen["env_steps"]
        outcome.notes[:0] = self.loop.call_learner(training_notes) if is_trained else [UNTRAINED]
        if model.encoding.numbers == 2:
            visited = self.loop.call_learner(lambda learner: learner.observations(PLOTTED_STATES))
            outcome.figures["visited"] = figures.visited(
                visited, title, feature_names(model.encoding)
            )
        if chosen is not final:
            outcome.notes += _snapshot_notes(model, chosen["env_steps"])
            outcome.training_metrics = self._evaluate_current_weights()[0]
        return outcome

    def _with_best_predictions(
        self, model: ReturnModel, weights: Arrays, episodes: list[Episode]
    ) -> ReturnModel:
        """If a Q-network's predictions are off, add a fitted critic, if that does better."""
        if model.has_memory or not (calibration := Calibration.of(model, episodes)).errors():
            return model
        fitted = self.loop.call_learner(partial(refitted_weights, weights=weights))
        refitted = copy(model)
        refitted.critic = EvaluationCritic.from_stored(
            "own", model.encoding, model.actions, model.params, fitted
        )
        return refitted if Calibration.of(refitted, episodes).w1 < calibration.w1 else model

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
        model = self._model() if predicts else self.loop.policy()
        episodes = self.env.play_periodic(model, self.loop.status.env_steps)
        metrics = self.env.assess(model, episodes)[0] if predicts else self.env.observed(episodes)
        return metrics, episodes

    def _selection_returns(self, weights: Arrays, stage: slice) -> np.ndarray:
        count = max(self.trial.evaluation.episodes, FIRST_STAGE.stop)
        seeds = episode_seeds(self.trial.seed, "play-off", count)[stage]
        return self.env.returns(self.env.evaluator.play(self.loop.policy(weights).act_batch, seeds))

    def state(self) -> State:
        return {"snapshots": self.snapshots}

    def restore(self, state: State) -> None:
        self.snapshots = state["snapshots"]

    def close(self) -> None:
        self.env.evaluator.close()


def _snapshot_notes(model: ReturnModel, env_steps: int) -> list[str]:
    """Return the notes on a model that was exported from the snapshot taken at `env_steps`."""
    if not env_steps:
        return [START_EXPORTED]
    is_fitted = model.critic or not model.actions.count
    return [SNAPSHOT_EXPORTED] if is_fitted else [SNAPSHOT_EXPORTED, LESS_TRAINED]
