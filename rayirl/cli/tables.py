"""Results as tables and messages."""

import math
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from statistics import fmean, stdev
from textwrap import shorten
from typing import Any

from rich import box
from rich.table import Table

from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import counts_updates
from rayirl.envs.info import PREFIX
from rayirl.io import fs
from rayirl.io.fs import parse_path
from rayirl.report.risk import CVAR, CVAR_LEVEL, PREDICTED_CVAR, risk_matters
from rayirl.service.records.record import SweepRecord, reference
from rayirl.service.records.results import SweepResult, TrialResult, configuration_label
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running.plan import Plan

MAX_ROWS = 40
OPE_METRICS = ("ope/value", "ope/cvar", "ope/coverage")
MAX_FAILURES = 5
MAX_CELL_WIDTH = 60


def say(message: str) -> None:
    """Print a message on stderr."""
    print(message, file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 trial" or "3 trials"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def summary(result: SweepResult) -> Table:
    """Tabulate each configuration and env, as mean ± standard deviation over finished seeds."""
    levels = set(result.scores(result.trials, CVAR_LEVEL))
    risks = []
    if risk_matters(result.trials, result.metric):
        risks = [CVAR, PREDICTED_CVAR, CVAR_LEVEL] if len(levels) > 1 else [CVAR, PREDICTED_CVAR]
    others = [name for t in result.trials for name in find_algorithm(t.algorithm).summary_metrics]
    own = [name for t in result.trials for name in t.metrics if name.startswith(PREFIX)]
    wanted = dict.fromkeys([result.metric, *OPE_METRICS, *risks, *others, *own])
    metrics = [metric for metric in wanted if result.scores(result.trials, metric)]
    rows = [
        [
            configuration_label(group[0]),
            group[0].env or "",
            "pruned"
            if any(trial.status == "pruned" for trial in group)
            else f"{sum(trial.status == 'finished' for trial in group)}/{len(group)}",
            *(_cell(result, group, metric) for metric in metrics),
        ]
        for group in result.groups()
    ]
    table = of(["configuration", "env", "seeds", *metrics], rows, MAX_ROWS)
    if risks and len(levels) == 1:
        meaning = f"CVaR: the mean of the worst {levels.pop() * 100:g}% of discounted returns"
        table.caption = f"{table.caption}\n{meaning}" if table.caption else meaning
    return table


def counted_notes(
    trials_by_note: Mapping[str, Sequence[str]], best: str | None = None
) -> list[str]:
    """Return a line for each note, which counts its trials and says if `best` is one of them."""

    def whose(ids: Sequence[str]) -> str:
        if best not in ids:
            return count(len(ids), "trial")
        return "the best trial" + (f" and {count(len(ids) - 1, 'other')}" if ids[1:] else "")

    return [f"Note ({whose(ids)}): {note}" for note, ids in trials_by_note.items()]


def closing_message(result: SweepResult) -> str:
    """Return what is printed after a sweep: its failures, its notes, and commands to run next."""
    sweep = parse_path(result.folder)
    name = shlex.quote(reference(sweep))
    folder = sweep / "trials"
    failed = [trial for trial in result.trials if trial.error]
    lines = [
        f"Failed: {trial.id}: {trial.error}\n  Its log: {TrialRecord(folder / trial.id).log}"
        for trial in failed[:MAX_FAILURES]
    ]
    if len(failed) > MAX_FAILURES:
        lines.append(f"{len(failed) - MAX_FAILURES} more failed: rayirl list {name}")
    noted = defaultdict(list)
    for trial in result.trials:
        for note in trial.notes:
            noted[note].append(trial.id)
    best = result.best
    lines += counted_notes(noted, best.id if best and len(result.trials) > 1 else None)
    lines += [f"Note: {note}" for note in result.notes]
    if result.status == "interrupted":
        lines.append(f"Interrupted. To continue from the last checkpoints: rayirl resume {name}")
    if best:
        figures = TrialRecord(folder / best.id).figures
        lines.append(f"Figures of the best trial: {figures}")
        spec = find_algorithm(best.algorithm)
        lines += ["Next:", f"  rayirl report {name}"] if len(result.trials) > 1 else ["Next:"]
        needs_env = " --env ID" if spec.env != "none" and not best.env else ""
        needs_env = " --dataset PATH" if needs_env and OPE_METRICS[0] in best.metrics else needs_env
        lines += ["  rayirl ui", f"  {spec.next_command.format(sweep=name)}{needs_env}"]
        if fs.is_file(figures / "reward.png"):
            lines.append(f"  rayirl explain {name}")
    return "\n".join(lines)


def planned(plan: Plan) -> Table:
    """Tabulate the trials that a plan would run."""
    rows = [[t.id, configuration_label(t), t.env.id if t.env else "", t.seed] for t in plan.trials]
    return of(["trial", "configuration", "env", "seed"], rows, MAX_ROWS)


def trials(result: SweepResult) -> Table:
    """Tabulate each trial's status, progress and score.

    Progress is counted by the algorithms' first clock if they all share it, and else in env steps.
    """
    clocks = {find_algorithm(trial.algorithm).clocks[0] for trial in result.trials}
    clock = clocks.pop() if len(clocks) == 1 else "env_steps"
    clock = "updates" if any(counts_updates(trial.metrics) for trial in result.trials) else clock
    rows = [
        [
            trial.id,
            configuration_label(trial),
            f"{trial.status}: {trial.error}" if trial.error else trial.status,
            f"{trial.metrics.get(clock, 0):,}",
            _number(trial.metrics.get(result.metric)),
        ]
        for trial in result.trials
    ]
    return of(["trial", "configuration", "status", clock.replace("_", " "), result.metric], rows)


def overview(record: SweepRecord) -> dict[str, Any]:
    """Return a sweep's entry in `rayirl list`. `best` is the best configuration's mean score."""
    result = SweepResult.read(record)
    best = result.best
    best_group = best and (best.config_id, best.env)
    scores = result.scores([t for t in result.trials if (t.config_id, t.env) == best_group])
    return {
        "name": record.folder.name,
        "folder": result.folder,
        "created": datetime.fromtimestamp(record.created).astimezone().isoformat(),
        "status": result.status,
        "trials": len(result.trials),
        "finished": sum(trial.status == "finished" for trial in result.trials),
        "pruned": sum(trial.status == "pruned" for trial in result.trials),
        "metric": result.metric,
        "best": fmean(scores) if scores else None,
    }


def sweeps(overviews: list[dict[str, Any]]) -> Table:
    rows = [
        [
            each["name"],
            _minute(each["created"]),
            each["status"],
            f"{each['finished']}/{each['trials']}"
            + (f", {each['pruned']} pruned" if each["pruned"] else ""),
            "" if each["best"] is None else f"{each['metric']} {_number(each['best'])}",
        ]
        for each in overviews
    ]
    return of(["sweep", "started", "status", "trials", "best configuration"], rows)


def jobs(found: list[dict[str, Any]]) -> Table:
    rows = [[job["id"], _minute(job["started"]), job["status"], job["folder"]] for job in found]
    return of(["job", "started", "status", "sweep"], rows)


def records(rows: list[dict[str, Any]], limit: int | None, title: str | None = None) -> Table:
    """Tabulate dicts that have the same keys, one in each row. Empty columns are left out."""

    def cell(value: Any) -> str:
        text = "" if value is None else shorten(str(value), MAX_CELL_WIDTH)
        return _number(value) if isinstance(value, float) else text

    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    table = of(keys, [[cell(row[key]) for key in keys] for row in rows], limit)
    table.title, table.title_justify = title, "left"
    return table


def facts(report: dict[str, Any]) -> Table:
    """Tabulate a dict as names and values, leaving out values that are None."""
    table = Table(box=None, show_header=False, pad_edge=False)
    for name, value in report.items():
        if value is not None:
            shown = _number(value) if isinstance(value, float) else str(value)
            table.add_row(name.replace("_", " "), shown)
    return table


def of(headers: Iterable[str], rows: Sequence[Sequence[Any]], limit: int | None = None) -> Table:
    """Return a table of at most `limit` rows, with a caption that counts any others."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows[:limit]:
        table.add_row(*map(str, row))
    if limit and len(rows) > limit:
        table.caption = f"and {len(rows) - limit:,} more; --json gives them all"
    return table


def _cell(result: SweepResult, group: list[TrialResult], metric: str) -> str:
    """Summarise a metric over seeds. A CVaR gets no more decimals than the mean return has."""
    is_cvar = metric in (CVAR, PREDICTED_CVAR)
    returns = result.scores(group, "eval/discounted_return") if is_cvar else []
    return mean_and_std(result.scores(group, metric), max(map(abs, returns), default=0))


def mean_and_std(scores: list[float], size: float = 0) -> str:
    """Return "mean ± std", both rounded at the fourth digit of the largest score or of `size`."""
    if not scores:
        return ""
    decimals = 3 - math.floor(math.log10(max(size, *map(abs, scores)) or 1))
    mean = _number(round(fmean(scores), decimals) + 0.0)  # The sum turns -0.0 into 0.0.
    if len(scores) == 1:
        return mean
    return f"{mean} ± {_number(round(stdev(scores), decimals), digits=2)}"


def _minute(iso_time: str) -> str:
    return iso_time[:16].replace("T", " ")


def _number(value: float | None, digits: int = 4) -> str:
    """Round to significant digits, and write 35320 without an exponent."""
    return "" if value is None else f"{float(f'{value:.{digits}g}'):g}"
