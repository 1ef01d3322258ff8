"""The report as one HTML file, which runs no script and asks for nothing outside itself."""

import base64
from collections import defaultdict
from typing import Any

import jinja2

from rayirl.io import fs
from rayirl.report import charts, tables
from rayirl.report.comparison import Comparison
from rayirl.report.groups import Group, Run

CHARTED_ENVS, CHARTED_PARAMS, SHOWN_TRIALS = 8, 8, 3


def render(comparison: Comparison, advice: list[str]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    sections = [_overall(comparison)] if len(comparison.envs) > 1 else []
    sections += [_env(comparison, env, n < CHARTED_ENVS) for n, env in enumerate(comparison.envs)]
    failures = defaultdict(list)
    for run in (run for group in comparison.groups for run in group.runs if run.error):
        failures[run.error].append(f"{run.sweep}/{run.id}")
    return pages.get_template("page.html").render(
        comparison=comparison,
        advice=advice,
        sections=sections,
        failures=failures,
        best=[(group, run, _figures(run)) for group, run in _best_trials(comparison)],
    )


def _overall(comparison: Comparison) -> dict[str, Any]:
    rows, drawn = comparison.overall.rows, {}
    if rows:
        drawn["Performance profiles"] = _chart(charts.profiles, rows)
        drawn["Intervals"] = _chart(charts.intervals, rows, "normalised score", 1, width=4.5)
    about = "Scores are normalised: 0 is each env's worst run, and 1 its best."
    return {"title": "All envs", "about": about, "table": tables.over_envs(comparison)} | {
        "charts": drawn
    }


def _env(comparison: Comparison, env: str | None, charted: bool) -> dict[str, Any]:
    groups, contest, metric = comparison.envs[env], comparison.contests[env], comparison.metric
    drawn, params = {}, {}
    if charted and any(len(group.curves[0]) for group in groups):
        curved = comparison.curve_metric
        exported = curved == metric and not metric.startswith("train/")
        drawn["Learning curves"] = _chart(charts.curves, groups, curved, exported)
    if charted and contest.rows:
        sign = comparison.sign
        drawn["Intervals"] = _chart(charts.intervals, contest.rows, metric, sign, width=4.5)
        swept = list({key: 0 for group in groups for key in group.swept})[:CHARTED_PARAMS]
        params = {key: _chart(charts.against, groups, key, metric, width=4.5) for key in swept}
    return {
        "title": env or "Configurations",
        "about": contest.verdict.reason if len(comparison.envs) > 1 else "",
        "table": tables.of_env(comparison, env),
        "charts": drawn | {f"Score against {key}": chart for key, chart in params.items()},
    }


def _best_trials(comparison: Comparison) -> list[tuple[Group, Run]]:
    """Of the leader on each env, and on a single env of the runners-up too."""
    each = SHOWN_TRIALS if len(comparison.envs) == 1 else 1
    groups = [g for own in comparison.envs.values() for g in own[:each] if g.iqm][:CHARTED_ENVS]

    def merit(run: Run) -> tuple[bool, float, float]:
        return run.score is not None, comparison.sign * (run.score or 0), run.trained_for

    return [(group, max(group.runs, key=merit)) for group in groups]


def _figures(run: Run) -> dict[str, str]:
    files = fs.children(run.figures) if run.figures else []
    return {
        file.name.removesuffix(".png"): _address("png", fs.read(file) or b"")
        for file in files
        if file.name.endswith(".png")
    }


def _chart(*arguments: Any, width: float = 6) -> str:
    return _address("svg+xml", charts.svg(*arguments, width=width))


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
