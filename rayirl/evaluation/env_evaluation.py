"""Playing a trial's model in its env, and checking its predictions there."""

import numpy as np

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.model import ReturnModel
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.episode_risk import is_small
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics, episode_seeds, periodic_seeds
from rayirl.evaluation import figures
from rayirl.evaluation.calibration import OTHER_ENV, Calibration
from rayirl.evaluation.exact import ExactComparison, ExactRisk, ExactSolution
from rayirl.evaluation.observed import observed_risk


class EnvEvaluation:
    def __init__(self, trial: Trial, params: OffPolicyParams, copies: int) -> None:
        self.trial, self.params, settings = trial, params, trial.evaluation
        self.env_spec = trial.env_spec.with_config(settings.env_config)
        copies = min(copies, settings.episodes)
        self.evaluator = Evaluator(self.env_spec, copies, settings.max_steps, settings.info)
        self.exact = ExactSolution.of(trial.env_spec, params.gamma)
        risk, self.exact_risk = params.initial_risk(), None
        if self.exact and risk.is_cvar and is_small(self.exact.table, params.gamma):
            self.exact_risk = ExactRisk(self.exact, risk.level)
        self.final_seeds = episode_seeds(trial.seed, "final", settings.episodes)

    @property
    def is_other_env(self) -> bool:
        return self.env_spec != self.trial.env_spec

    def play_periodic(self, model: ReturnModel, steps: int) -> list[Episode]:
        seeds = periodic_seeds(self.trial.seed, steps, self.trial.evaluation.periodic_episodes)
        return self.evaluator.roll_out(model.act_in, seeds)

    def play_final(self, model: ReturnModel) -> list[Episode]:
        return self.evaluator.roll_out(model.act_in, self.final_seeds)

    def outcome(
        self,
        model: ReturnModel,
        episodes: list[Episode],
        title: str,
        is_trained: bool,
        cause: str = "",
    ) -> Outcome:
        """Return the metrics, figures and notes of the final `episodes`.

        `cause` is a known reason for which the predictions may be off.
        """
        metrics, calibration, comparison = self.assess(model, episodes)
        plots = figures.of_predictions(comparison or calibration, title)
        if len(episodes[0].rewards) > 1 and is_trained:
            (traced,) = self.evaluator.roll_out(model.act_in, self.final_seeds[:1], traced=True)
            plots["quantiles"] = figures.quantiles_along(model, traced, title)
        notes = calibration.notes(cause=OTHER_ENV if self.is_other_env else cause)
        return Outcome(model, metrics, plots, notes * is_trained + self.evaluator.notes(episodes))

    def assess(
        self, model: ReturnModel, episodes: list[Episode]
    ) -> tuple[Metrics, Calibration, ExactComparison | None]:
        """Return the metrics, the check against the episodes, and any against an exact solution."""
        calibration = Calibration.of(model, episodes)
        comparison = self.exact.compare(model) if self.exact and not model.has_memory else None
        metrics = self.observed(episodes) | calibration.metrics()
        if self.exact_risk:
            metrics |= self.exact_risk.metrics(model)
        if comparison:
            metrics |= comparison.metrics()
        return metrics, calibration, comparison

    def observed(self, episodes: list[Episode]) -> Metrics:
        """Return the metrics that need no predictions."""
        level = self.params.initial_risk().cvar_level
        metrics = episode_metrics(episodes) | observed_risk(episodes, self.params.gamma, level)
        if self.trial.env_spec.reward:
            metrics["eval/learnt_return"] = float(self.returns(episodes).mean())
        return metrics

    def returns(self, episodes: list[Episode]) -> np.ndarray:
        """Return what training maximises. Returns of a learnt reward need its discount factor."""
        gamma = self.params.gamma if self.trial.env_spec.reward else 1
        return np.array([each.discounted_return(gamma) for each in episodes])
