"""A comparison as tables of text, for the terminal and the page alike, and as CSV."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rayirl.data.sheets.cells import as_text
from rayirl.report.comparison import Comparison, Row
from rayirl.report.groups import Group
from rayirl.report.ranking import iqm
from rayirl.report.risk import CVAR_METRICS
from rayirl.report.statistics import Estimate

ESTIMATES = ["IQM", "95% interval", "P(leader is better)"]

CVAR_HEADERS = dict(zip(CVAR_METRICS, ["real CVaR", "predicted CVaR", "CVaR level"], strict=True))


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


def of_env(comparison: Comparison, env: str | None) -> Table:
    rows = {row.entrant.config_id: row for row in comparison.contests[env].rows}
    risks = CVAR_HEADERS if comparison.shows_cvar else {}
    cells = [
        [group.label, group.config_id, _seeds(group), *_estimates(rows.get(group.config_id))]
        + ["" if (value := group.mean_of(metric)) is None else number(value) for metric in risks]
        for group in comparison.envs[env]
    ]
    return Table(["configuration", "config_id", "seeds", *ESTIMATES, *risks.values()], cells)


def over_envs(comparison: Comparison) -> Table:
    """Of normalised scores."""
    cells = [
        [row.entrant.label, *(f"{iqm(scores):.2f}" for scores in row.sample), *_estimates(row)]
        for row in comparison.overall.rows
    ]
    return Table(
        ["configuration", *(env or "no env" for env in comparison.envs), *ESTIMATES], cells
    )


def write_csv(comparison: Comparison, path: Path) -> None:
    records = comparison.records()
    for record in records:
        record["metric"] = comparison.metric
        record |= {f"swept.{key}": value for key, value in record.pop("swept").items()}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: 0 for record in records for key in record}))
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in each.items()} for each in records)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _cell(value: object) -> object:
    return as_text(json.dumps(value) if isinstance(value, list | dict) else value)


def _seeds(group: Group) -> str:
    if group.status == "pruned":
        return "pruned"
    scored, every = len(group.scores), len(group.runs)
    return str(every) if scored == every else f"{scored} of {every}"


def _estimates(row: Row | None) -> list[str]:
    if row is None:
        return ["", "", ""]
    probability = row.improvement
    better = (
        f"{probability.value:.2f} {_interval(probability, '{:.2f}'.format)}".strip()
        if probability
        else ""
    )
    return [number(row.iqm.value), _interval(row.iqm, number), better]


def _interval(estimate: Estimate, shown: Callable[[float], str]) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{shown(estimate.low)}, {shown(estimate.high)}]"
