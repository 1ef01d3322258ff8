"""From the records of sweeps to a comparison, and to the files of its report."""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

from rayirl.core.catalogue import find_algorithm
from rayirl.errors import InputError, suggest
from rayirl.io import fs
from rayirl.report import page, tables
from rayirl.report.comparison import Comparison
from rayirl.report.groups import Group, Run
from rayirl.report.risk import risk_matters
from rayirl.service.records import rerun
from rayirl.service.records.record import SweepRecord, reference
from rayirl.service.records.results import (
    SweepResult,
    TrialResult,
    configuration_label,
    configured,
    trained_for,
)
from rayirl.service.records.rows import curve

ROUGH_SEEDS = 5


@dataclass(frozen=True)
class SweepReport:
    records: list[SweepRecord]
    comparison: Comparison

    @classmethod
    def of(
        cls, records: Sequence[SweepRecord], metric: str | None = None, mode: str | None = None
    ) -> "SweepReport":
        records = list({str(record.folder): record for record in records}.values())
        results = [SweepResult.read(record) for record in records]
        _check_terms(records)
        metric, mode = _ranking(results, metric, mode)
        algorithms = [name for record in records for name in record.experiment.algorithm]
        proxy_metrics = {
            find_algorithm(name).proxy_metrics.get(metric, metric) for name in algorithms
        }
        curve_metric = proxy_metrics.pop() if len(proxy_metrics) == 1 else metric
        groups = _groups(records, results, metric, curve_metric)
        names = [record.name for record in records]
        notes = _notes(results, groups, metric)
        for result in results:
            if (result.metric, result.mode) == (metric, mode):
                notes += [f"{result.name}: " * (len(results) > 1) + note for note in result.notes]
        risky = risk_matters((trial for result in results for trial in result.trials), metric)
        return cls(records, Comparison(names, metric, mode, groups, curve_metric, notes, risky))

    def advice(self) -> list[str]:
        """The commands that add seeds, where they might settle it."""
        if not self.comparison.overall.verdict.wants_seeds:
            return []
        used = {seed for record in self.records for seed in record.experiment.seeds}
        fewest, lines = (
            min(len(record.experiment.seeds) for record in self.records),
            ["To add seeds:"],
        )
        unused = (seed for seed in count(min(used)) if seed not in used)
        fresh = [seed % 2**31 for seed in islice(unused, max(fewest, ROUGH_SEEDS - fewest))]
        for record in self.records:
            seeds = json.dumps(record.experiment.seeds + fresh, separators=(",", ":"))
            words = ["rayirl", "resume", reference(record.folder), "--set", f"seeds={seeds}"]
            lines.append(f"  {shlex.join(words)}")
        return lines

    def write(self, folder: Path) -> dict[str, str | None]:
        """The paths of `html`, `csv` and `best`, the leader's experiment file."""
        html, csv, best = folder / "report.html", folder / "report.csv", folder / "best.yaml"
        with fs.replacing(html) as scratch:
            text = page.render(self.comparison, self.advice())
            scratch.write_text(text, encoding="utf-8", errors="replace")
        with fs.replacing(csv) as scratch:
            tables.write_csv(self.comparison, scratch)
        if leader := self.comparison.leader:
            rerun.write(self.records, leader, self.comparison.metric, self.comparison.mode, best)
        else:
            fs.remove(best)
        return {"html": str(html), "csv": str(csv), "best": leader and str(best)}


def _groups(
    records: list[SweepRecord], results: list[SweepResult], metric: str, curve_metric: str
) -> list[Group]:
    """A configuration that several sweeps hold pools its seeds, and a repeated seed counts once."""
    runs: dict[str, tuple[TrialResult, Run]] = {}
    labels: dict[str, str] = {}
    for record, result in zip(records, results, strict=True):
        for trial in result.trials:
            own = record.trials[trial.id]
            score = trial.metrics.get(metric) if trial.status == "finished" else None
            if trial.id not in runs or (score is not None and runs[trial.id][1].score is None):
                run = Run(
                    *(record.name, trial.id, trial.seed, trial.status, score),
                    curve=curve(own.rows(), curve_metric),
                    error=trial.error,
                    figures=own.figures,
                    trained_for=trained_for(trial),
                    metrics=trial.metrics,
                    notes=trial.notes,
                )
                runs[trial.id] = trial, run
            name = configuration_label(trial)
            labels.setdefault(trial.config_id, f"{record.name}: " * (len(records) > 1) + name)
    shared, groups = Counter(labels.values()), dict[tuple[str, str | None], Group]()
    for trial, run in runs.values():
        config, name = trial.config_id, labels[trial.config_id]
        name += f" ({config})" * (shared[name] > 1)
        empty = Group(config, trial.env, name, [], trial.algorithm, configured(trial))
        groups.setdefault((config, trial.env), empty).runs.append(run)
    for key, group in groups.items():  # Pruned in one sweep, it may have finished in another.
        whole = {run.sweep for run in group.runs} - {
            r.sweep for r in group.runs if r.status == "pruned"
        }
        if whole:
            groups[key] = replace(group, runs=[run for run in group.runs if run.sweep in whole])
    return list(groups.values())


def _ranking(results: list[SweepResult], metric: str | None, mode: str | None) -> tuple[str, str]:
    trials = [trial for result in results for trial in result.trials]
    logged = sorted({name for trial in trials for name in trial.metrics})
    if metric is None:
        if len({result.metric for result in results}) > 1:
            each = "; ".join(f"'{result.name}' by {result.metric}" for result in results)
            raise InputError(f"these sweeps rank differently: {each}. Choose one with --metric.")
        metric = results[0].metric
    elif metric not in logged:
        raise InputError(f"no trial logged '{metric}'. {suggest(metric, logged, most=60)}")
    known = [find_algorithm(name).scores for name in {trial.algorithm for trial in trials}]
    modes: set[str] = {result.mode for result in results if result.metric == metric}
    modes = {mode} if mode else modes or {each[metric] for each in known if metric in each}
    if len(modes) != 1:
        raise InputError(f"is more of {metric} better? Say so with --mode max, or --mode min.")
    return metric, modes.pop()


def _check_terms(records: list[SweepRecord]) -> None:
    """Sweeps that share an env must have trained and been scored alike."""
    first_on: dict[str | None, SweepRecord] = {}
    for record in records:
        for env in record.envs():
            first = first_on.setdefault(env, record)
            _check_alike(
                first,
                record,
                "budgets",
                _stop,
                "Raise the smaller with `rayirl resume SWEEP --set stop...`",
            )
            _check_alike(
                first, record, "evaluations", _evaluation, "Run one again with the other's"
            )


def _check_alike(
    one: SweepRecord, other: SweepRecord, what: str, read: Callable[[SweepRecord], Any], way: str
) -> None:
    if read(one) != read(other):
        both = " and ".join(f"'{each.name}' {json.dumps(read(each))}" for each in (one, other))
        raise InputError(f"their {what} differ: {both}. {way}, or report them apart.")


def _stop(record: SweepRecord) -> dict[str, Any]:
    return record.experiment.stop.model_dump(exclude_none=True)


def _evaluation(record: SweepRecord) -> dict[str, Any]:
    return record.experiment.evaluation.model_dump(include={"env_config", "max_steps"})


def _notes(results: list[SweepResult], groups: list[Group], metric: str) -> list[str]:
    notes = []
    for result in results:
        name = shlex.quote(reference(fs.parse_path(result.folder)))
        if result.status == "running":
            notes.append(f"'{result.name}' is still running: only its finished trials are scored.")
        elif result.status == "interrupted":
            notes.append(f"'{result.name}' was interrupted. To finish it: rayirl resume {name}")
    runs = [run for group in groups for run in group.runs]
    if failed := [run for run in runs if run.status == "failed"]:
        cause = Counter(run.error for run in failed).most_common(1)[0][0]
        notes.append(f"{len(failed)} of {len(runs)} trials failed. The commonest cause: {cause}")
    if silent := sum(run.status == "finished" and run.score is None for run in runs):
        notes.append(f"{silent} of {len(runs)} trials finished without logging {metric}.")
    if pruned := {group.config_id for group in groups if group.status == "pruned"}:
        notes.append(f"Pruned: {len(pruned)}. They count as tried, and have no final score.")
    seeds = min((len(group.scores) for group in groups if group.iqm), default=ROUGH_SEEDS)
    if seeds == 1:
        notes.append("With one seed there is no interval: it shows nothing of how seeds vary.")
    elif seeds < ROUGH_SEEDS:
        notes.append(f"With {seeds} seeds, the intervals are narrower than the true doubt.")
    return notes
