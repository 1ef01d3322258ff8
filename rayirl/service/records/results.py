"""The results of a sweep and of its trials, read from its record."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from rayirl.core.training import step_of
from rayirl.core.trial import Trial
from rayirl.report.ranking import MeanScore, Results, Seeds, disagreement, mean_ranks, mean_score
from rayirl.report.risk import CVAR, CVAR_LEVEL, PREDICTED_CVAR, risk_matters
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.trial_record import TrialRecord

ENDED = ("finished", "pruned", "failed")


@dataclass(frozen=True)
class TrialResult:
    id: str
    config_id: str
    env: str | None
    env_config: dict[str, Any]
    algorithm: str
    seed: int
    params: dict[str, Any]
    swept: dict[str, Any]
    status: str
    """`finished`, `pruned`, `failed` or `interrupted`; while live also `pending` or `running`."""
    metrics: dict[str, float]
    """The last value of each metric."""
    model: str | None
    """The model's folder, once the trial has finished. It stays if the stop is raised."""
    mlflow_run_id: str | None
    error: str | None
    notes: list[str]
    resumed_from: int | None = None
    """After `resume`, the env steps that it continued from; None if it had finished."""

    @classmethod
    def read(cls, record: TrialRecord, live: bool, run_id: str | None = None) -> Self:
        """Read a trial's result. `live` says whether a driver is running its sweep."""
        trial, state = record.stored, record.status()
        status = state["status"] if live or state["status"] in ENDED else "interrupted"
        metrics, notes = record.checked_metrics(status == "finished")
        if status == "running" and (stall := record.reported_stall()):
            notes.append(stall)
        if kept := status != "finished" and record.result_before_resume():
            steps = f"{step_of(kept['metrics']):,} {trial.spec.step_name}"
            notes.append(f"Its model is the one with which it finished at {steps}.")
        return cls(
            **trial.describe(),
            status=status,
            metrics=metrics,
            model=str(record.model) if status == "finished" or kept else None,
            mlflow_run_id=run_id,
            error=state.get("error"),
            notes=state.get("notes", []) + notes,
        )


@dataclass(frozen=True)
class SweepResult:
    name: str
    folder: str
    metric: str
    mode: str
    trials: list[TrialResult]

    @classmethod
    def read(cls, record: SweepRecord) -> Self:
        """Read a sweep's results. From S3, several trials are read at once to hide the latency."""
        live, runs, tune = record.is_live(), record.run_ids(), record.experiment.tune
        with ThreadPoolExecutor(1 if isinstance(record.folder, Path) else 16) as readers:
            records = record.trials.values()
            trials = list(readers.map(lambda t: TrialResult.read(t, live, runs.get(t.id)), records))
        return cls(record.name, str(record.folder), str(tune.metric), str(tune.mode), trials)

    @property
    def status(self) -> str:
        statuses = {trial.status for trial in self.trials}
        if statuses & {"pending", "running"}:
            return "running"
        return next((each for each in ("interrupted", "failed") if each in statuses), "finished")

    def groups(self) -> list[list[TrialResult]]:
        """Group the trials by env and configuration: env by env, with the best group first."""
        groups = defaultdict(list)
        for trial in self.trials:
            groups[trial.env, trial.config_id].append(trial)
        envs = list(dict.fromkeys(env for env, _ in groups))
        best_first = sorted(groups.values(), key=self._mean_score, reverse=True)
        return sorted(best_first, key=lambda group: envs.index(group[0].env))

    def scores(self, trials: list[TrialResult], metric: str | None = None) -> list[float]:
        """Return a metric's final values, by default the ranking's, for the finished `trials`."""
        metric = metric or self.metric
        return [t.metrics[metric] for t in trials if t.status == "finished" and metric in t.metrics]

    @property
    def best(self) -> TrialResult | None:
        """The best trial of the best configuration.

        With several envs, that is the configuration with the best mean rank, and its trial on the
        first env.
        """
        ranks = mean_ranks(self._results())
        for group in sorted(self.groups(), key=lambda group: ranks[group[0].config_id]):
            if finished := [trial for trial in group if trial.status == "finished"]:
                return max(finished, key=lambda t: (self._mean_score([t]), trained_for(t)))
        return None

    @property
    def notes(self) -> list[str]:
        """Warnings about the ranking. Each trial also has `notes` of its own."""
        notes, finished = [], [trial for trial in self.trials if trial.status == "finished"]
        if any(self.metric not in trial.metrics for trial in finished):
            notes.append(f"Some trials did not log {self.metric}, so it cannot rank them.")
        if self.metric == CVAR and len(set(self.scores(finished, CVAR_LEVEL))) > 1:
            notes.append(
                f"Each trial measures {CVAR} at its own level ({CVAR_LEVEL}), and these differ, "
                "so the ranking favours the higher levels. Compare trials of one level."
            )
        gammas = {trial.params.get("gamma") for trial in finished if CVAR in trial.metrics}
        if len(gammas) > 1 and risk_matters(finished, self.metric):
            notes.append(
                f"Each trial discounts {CVAR} by its own gamma, and these differ. Compare it only "
                "between trials of one gamma."
            )
        measured = [trial.metrics for trial in finished if CVAR in trial.metrics]
        completed = any(PREDICTED_CVAR in each and each.get("eval/cut_share") for each in measured)
        is_mixed = completed and not all(PREDICTED_CVAR in each for each in measured)
        if is_mixed and risk_matters(finished, self.metric):
            notes.append(
                f"In {CVAR}, a model that predicts returns adds its prediction beyond a time "
                "limit, and the others add nothing. Compare the two kinds by eval/return_mean."
            )
        if self.metric.startswith("ope/") and len({t.params.get("gamma") for t in finished}) > 1:
            notes.append(
                f"Each trial discounts {self.metric} by its own gamma, and these differ, so it "
                "cannot rank them. Compare them with `rayirl evaluate --dataset PATH --gamma G`."
            )
        labels = {trial.config_id: configuration_label(trial) for trial in self.trials}
        if (best := self.best) and (note := disagreement(self._results(), best.config_id, labels)):
            notes.append(note)
        return notes

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"notes": self.notes}

    def _results(self) -> Results:
        """Return the scores by configuration, env and seed, signed so that larger is better."""
        sign = 1 if self.mode == "max" else -1
        results: dict[str, dict[str | None, Seeds]] = {t.config_id: {} for t in self.trials}
        for group in self.groups():
            scores = {t.seed: sign * score for t in group for score in self.scores([t])}
            failed = sum(trial.status == "failed" for trial in group)
            lost = failed + sum(trial.status == "finished" for trial in group) - len(scores)
            results[group[0].config_id][group[0].env] = Seeds(scores, failed, lost)
        return results

    def _mean_score(self, trials: list[TrialResult]) -> MeanScore:
        failed = sum(trial.status == "failed" for trial in trials)
        return mean_score(self.scores(trials), failed, self.mode)


def trained_for(trial: TrialResult) -> float:
    """Return the env steps for which a trial's exported model was trained.

    This breaks ties between seeds: the longest trained is best.
    """
    return trial.metrics.get("model/env_steps", step_of(trial.metrics))


def configured(trial: TrialResult | Trial) -> dict[str, Any]:
    """Return the swept settings that identify a trial's configuration, which excludes the env."""
    return {key: value for key, value in trial.swept.items() if key != "env"}


def configuration_label(trial: TrialResult | Trial) -> str:
    return label(configured(trial), trial.algorithm)


def trial_label(trial: TrialResult | Trial) -> str:
    return f"{label(trial.swept, trial.algorithm)} seed={trial.seed}"


def label(swept: dict[str, Any], algorithm: str) -> str:
    """Name a configuration by its swept settings, such as `lr=0.001 hidden=[64,64]`."""

    def short(value: Any) -> str:
        if isinstance(value, float):
            is_typed_by_user = float(f"{value:.7g}") == value  # A sampled one has more digits.
            return f"{value:.{7 if is_typed_by_user else 4}g}"
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

    words = []
    for key in sorted(swept, key=lambda key: key == "env"):
        prefix = "" if key in ("algorithm", "env") else f"{key.removeprefix('env_config.')}="
        words.append(prefix + short(swept[key]))
    return " ".join(words) or algorithm
