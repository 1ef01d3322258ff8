"""A comparison as tables of text, for both the terminal and the HTML page, and as CSV."""

import csv
import json
import math
from collections.abc import Callable
from pathlib import Path

from rayirl.data.sheets.cells import escape_formula
from rayirl.report.comparison import Comparison, Leaderboard, Summary
from rayirl.report.groups import Group
from rayirl.report.ranking import iqm
from rayirl.report.risk import CVAR_METRICS
from rayirl.report.statistics import Estimate

ESTIMATE_HEADERS = ["IQM", "95% interval", "P(leader is better)"]
CVAR_HEADERS = dict(zip(CVAR_METRICS, ["real CVaR", "predicted CVaR", "CVaR level"], strict=True))

TextTable = tuple[list[str], list[list[str]]]
"""The headers, and the cells of each row."""


def of_env(comparison: Comparison, env: str | None) -> TextTable:
    """Return the table of one env's configurations, best first."""
    cvars = CVAR_HEADERS if comparison.shows_cvar else {}
    rows = [
        [group.label, group.config_id, _seeds(group), *_estimates(comparison.summary_of(group))]
        + ["" if (value := group.mean_of(metric)) is None else _number(value) for metric in cvars]
        for group in comparison.envs[env]
    ]
    return ["configuration", "config_id", "seeds", *ESTIMATE_HEADERS, *cvars.values()], rows


def over_envs(comparison: Comparison) -> TextTable:
    """Return the table of normalised scores, with a column for each env."""
    rows = [
        [row.entrant.label, *(f"{iqm(scores):.2f}" for scores in row.sample), *_estimates(row)]
        for row in comparison.overall.rows
    ]
    return ["configuration", *(env or "no env" for env in comparison.envs), *ESTIMATE_HEADERS], rows


def explain_improvement(leaderboard: Leaderboard) -> str:
    """Return what P(leader is better) means, and why even 1.00 may not make a winner.

    The runs of two equal configurations are in random order, so all n of one are above all m of
    the other with probability 2 / C(n + m, n).
    """
    if len(leaderboard.rows) < 2:
        return ""
    leader, *others = leaderboard.rows
    meaning = (
        "P(leader is better) is the fraction of pairs of runs in which the leader's run beat this "
        "row's; a tie counts half. It describes these seeds, and is not the test for a winner."
    )
    beaten = [row for row in others if row.improvement and row.improvement.value == 1]
    if leaderboard.verdict.winner or not beaten or len(leader.sample) > 1:
        return meaning
    n, m = len(leader.sample[0]), min(len(row.sample[0]) for row in beaten)
    return (
        f"{meaning} With this number of seeds, two equally good configurations give 1.00 in "
        f"{200 / math.comb(n + m, n):.3g}% of sweeps."
    )


def write_csv(comparison: Comparison, path: Path) -> None:
    """Write a row for each configuration and env, with a column for each swept param."""
    records = comparison.records()
    for record in records:
        record["metric"] = comparison.metric
        record |= {f"swept.{key}": value for key, value in record.pop("swept").items()}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: 0 for record in records for key in record}))
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in each.items()} for each in records)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _cell(value: object) -> object:
    """Encode lists and dicts as JSON, and escape text that a spreadsheet would run as a formula."""
    return escape_formula(json.dumps(value) if isinstance(value, list | dict) else value)


def _seeds(group: Group) -> str:
    """Say how many of a group's seeds have a score."""
    if group.status == "pruned":
        return "pruned"
    scored, total = len(group.scores), len(group.runs)
    return str(total) if scored == total else f"{scored} of {total}"


def _estimates(summary: Summary | None) -> list[str]:
    """Return the cells under `ESTIMATE_HEADERS`."""
    if summary is None:
        return ["", "", ""]
    better = summary.improvement
    probability = f"{better.value:.2f} {_interval(better, '{:.2f}'.format)}" if better else ""
    return [
        _number(summary.iqm.value),
        _interval(summary.iqm, _number),
        probability.strip(),
    ]


def _interval(estimate: Estimate, formatted: Callable[[float], str]) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{formatted(estimate.low)}, {formatted(estimate.high)}]"
