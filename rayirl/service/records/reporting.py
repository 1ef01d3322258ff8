"""Compares the configurations of one or more sweeps, and writes the files of the report."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

from rayirl.core.catalogue import OPE_SCORES, find_algorithm
from rayirl.envs.info import PREFIX, SUCCESS
from rayirl.errors import InputError, suggest
from rayirl.io import fs
from rayirl.report import page, tables
from rayirl.report.comparison import Comparison
from rayirl.report.groups import CPU_SECONDS, RETURN, SECONDS, Group, Run
from rayirl.report.risk import risk_matters
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.records import rerun
from rayirl.service.records.record import SweepRecord, reference
from rayirl.service.records.results import SweepResult, configuration_label, configured, trained_for
from rayirl.service.records.rows import curve

ENOUGH_SEEDS = 5
"""With fewer seeds, bootstrap intervals are too narrow."""


@dataclass(frozen=True)
class SweepReport:
    records: list[SweepRecord]
    comparison: Comparison

    @classmethod
    def of(
        cls, records: Sequence[SweepRecord], metric: str | None = None, mode: str | None = None
    ) -> "SweepReport":
        """Compare the sweeps by `metric` and `mode`, which default to their own."""
        records = list({str(record.folder): record for record in records}.values())
        results = [SweepResult.read(record) for record in records]
        _check_comparable(records)
        metric, mode = _ranking(results, metric, mode)
        specs = [spec for each in records for spec in each.experiment.specs.values()]
        proxy_metrics = {spec.proxy_metrics.get(metric, metric) for spec in specs}
        curve_metric = proxy_metrics.pop() if len(proxy_metrics) == 1 else metric
        groups = _groups(dict(zip(records, results, strict=True)), metric, curve_metric)
        names = [record.name for record in records]
        notes = _notes(results, groups, metric)
        for result in results:
            if (result.metric, result.mode) == (metric, mode):
                notes += [f"{result.name}: {n}" if len(results) > 1 else n for n in result.notes]
        risky = risk_matters((trial for result in results for trial in result.trials), metric)
        return cls(records, Comparison(names, metric, mode, groups, curve_metric, notes, risky))

    def advice(self) -> list[str]:
        """Return the commands that add seeds, if more seeds might decide the winner."""
        if not self.comparison.overall.verdict.wants_seeds:
            return []
        used = {seed for record in self.records for seed in record.experiment.seeds}
        fewest = min(len(record.experiment.seeds) for record in self.records)
        unused = (seed for seed in count(min(used)) if seed not in used)
        fresh = [seed % 2**31 for seed in islice(unused, max(fewest, ENOUGH_SEEDS - fewest))]
        lines = ["To add seeds:"]
        for record in self.records:
            seeds = json.dumps(record.experiment.seeds + fresh, separators=(",", ":"))
            words = ["rayirl", "resume", reference(record.folder), "--set", f"seeds={seeds}"]
            lines.append(f"  {shlex.join(words)}")
        return lines

    def write(self, folder: Path, shown_as: Path | None = None) -> dict[str, str | None]:
        """Write the report, and return the paths `html`, `csv` and `best` (the leader's file).

        `shown_as` is the folder as the page's commands name it, if it is to be read elsewhere.
        """
        html, csv, best = folder / "report.html", folder / "report.csv", folder / "best.yaml"
        run_best = shlex.join(["rayirl", "run", str((shown_as or folder) / best.name)])
        with fs.replacing(html) as scratch:
            text = page.render(self.comparison, self.advice(), run_best)
            scratch.write_text(text, encoding="utf-8", errors="replace")
        with fs.replacing(csv) as scratch:
            tables.write_csv(self.comparison, scratch)
        if leader := self.comparison.leader:
            rerun.write(self.records, leader, self.comparison.metric, self.comparison.mode, best)
        else:
            fs.remove(best)
        return {"html": str(html), "csv": str(csv), "best": leader and str(best)}


def _groups(sweeps: dict[SweepRecord, SweepResult], metric: str, curve_metric: str) -> list[Group]:
    """Group the runs by configuration and env.

    A configuration that is in several sweeps pools their seeds, and a repeated seed counts once.
    """
    trials, runs, labels = {}, dict[str, Run](), dict[str, str]()
    plotted = {curve_metric, RETURN, CPU_SECONDS, SECONDS}
    for record, result in sweeps.items():
        prefix = f"{record.name}: " if len(sweeps) > 1 else ""
        for trial in result.trials:
            own = record.trials[trial.id]
            score = trial.metrics.get(metric) if trial.status == "finished" else None
            if trial.id not in runs or (score is not None and runs[trial.id].score is None):
                trials[trial.id], rows = trial, own.rows()
                runs[trial.id] = Run(
                    *(record.name, trial.id, trial.seed, trial.status, score),
                    curves={name: curve(rows, name) for name in plotted},
                    error=trial.error,
                    figures=own.figures,
                    model=own.model,
                    trained_for=trained_for(trial),
                    metrics=trial.metrics,
                    notes=trial.notes,
                )
            labels.setdefault(trial.config_id, prefix + configuration_label(trial))
    uses, groups = Counter(labels.values()), dict[tuple[str, str | None], Group]()
    for trial in trials.values():
        config, name = trial.config_id, labels[trial.config_id]
        name = f"{name} ({config})" if uses[name] > 1 else name
        empty = Group(config, trial.env, name, [], trial.algorithm, configured(trial))
        groups.setdefault((config, trial.env), empty).runs.append(runs[trial.id])
    for group in groups.values():  # Pruned in one sweep, it may have finished in another.
        pruned_in = {run.sweep for run in group.runs if run.status == "pruned"}
        group.runs = [run for run in group.runs if run.sweep not in pruned_in] or group.runs
    return list(groups.values())


def _ranking(results: list[SweepResult], metric: str | None, mode: str | None) -> tuple[str, str]:
    """Return the metric and the mode to rank by, filling in whichever was not given."""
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
    known += [{PREFIX + SUCCESS: "max"}, OPE_SCORES]
    modes: set[str] = {result.mode for result in results if result.metric == metric}
    modes = {mode} if mode else modes or {each[metric] for each in known if metric in each}
    if len(modes) != 1:
        raise InputError(f"is a higher {metric} better? Say so with --mode max, or --mode min.")
    return metric, modes.pop()


def _check_comparable(records: list[SweepRecord]) -> None:
    """Raise an InputError unless sweeps that share an env have the same stop and evaluation."""
    first_on: dict[str | None, Experiment] = {}
    for record in records:
        for env in record.envs():
            pair = first_on.setdefault(env, record.experiment), record.experiment
            stops = [(each.name, each.stop.model_dump(exclude_none=True)) for each in pair]
            advice = "Raise the smaller with `rayirl resume SWEEP --set stop...`"
            _check_equal("budgets", stops, advice)
            keys = {"env_config", "max_steps"}
            evaluations = [(each.name, each.evaluation.model_dump(include=keys)) for each in pair]
            _check_equal("evaluations", evaluations, "Run one again with the other's")


def _check_equal(what: str, pair: list[tuple[str, dict[str, Any]]], advice: str) -> None:
    """Raise an InputError if a setting differs between two sweeps, each given with its name."""
    if pair[0][1] != pair[1][1]:
        both = " and ".join(f"'{name}' {json.dumps(value)}" for name, value in pair)
        raise InputError(f"their {what} differ: {both}. {advice}, or report them apart.")


def _notes(results: list[SweepResult], groups: list[Group], metric: str) -> list[str]:
    """Return warnings about unfinished, failed and pruned trials, and about too few seeds."""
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
        notes.append(f"{len(failed)} of {len(runs)} trials failed. The most common cause: {cause}")
    if unscored := sum(run.status == "finished" and run.score is None for run in runs):
        notes.append(f"{unscored} of {len(runs)} trials finished without logging {metric}.")
    if pruned := {group.config_id for group in groups if group.status == "pruned"}:
        notes.append(f"Pruned: {len(pruned)}. They count as tried, and have no final score.")
    seeds = min((len(group.scores) for group in groups if group.iqm), default=ENOUGH_SEEDS)
    if seeds == 1:
        notes.append("With one seed there is no interval: it shows nothing of how seeds vary.")
    elif seeds < ENOUGH_SEEDS:
        notes.append(f"With {seeds} seeds, the intervals are narrower than the true uncertainty.")
    return notes
