"""The report as one HTML file, which has no scripts and loads no external resources."""

from collections import defaultdict

import jinja2

from rayirl.io import fs
from rayirl.report import charts, tables
from rayirl.report.charts import chart, data_uri
from rayirl.report.comparison import Comparison
from rayirl.report.groups import Group, Run

CHARTED_ENVS, CHARTED_PARAMS, SHOWN_TRIALS = 8, 8, 3

Section = tuple[str, str, tables.TextTable, dict[str, str]]
"""A title, a paragraph, a table, and the data URIs of charts by caption."""


def render(comparison: Comparison, advice: list[str]) -> str:
    """Return the page's HTML. `advice` are lines shown under the verdict."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    sections = [_overall(comparison)] if len(comparison.envs) > 1 else []
    sections += [_env(comparison, env, n < CHARTED_ENVS) for n, env in enumerate(comparison.envs)]
    failures = defaultdict(list)
    for run in (run for group in comparison.groups for run in group.runs if run.error):
        failures[run.error].append(f"{run.sweep}/{run.id}")
    best = [(group, run, _figures(run)) for group, run in _best_trials(comparison)]
    return pages.get_template("page.html").render(
        comparison=comparison, advice=advice, sections=sections, failures=failures, best=best
    )


def _overall(comparison: Comparison) -> Section:
    """Build the section on normalised scores over all envs."""
    images = {}
    if rows := comparison.overall.rows:
        images["Performance profiles"] = chart(charts.profiles, rows)
        images["Intervals"] = chart(charts.intervals, rows, "normalised score", 1, width=4.5)
    about = "Scores are normalised: 0 is each env's worst run, and 1 its best."
    return "All envs", about, tables.over_envs(comparison), images


def _env(comparison: Comparison, env: str | None, charted: bool) -> Section:
    """Build the section on one env, with charts only if `charted`."""
    groups, metric, images = comparison.envs[env], comparison.metric, {}
    rows, verdict = comparison.leaderboards[env]
    if charted and any(len(group.curves[0]) for group in groups):
        exported = comparison.curve_metric == metric and not metric.startswith("train/")
        images["Learning curves"] = chart(charts.curves, groups, comparison.curve_metric, exported)
    if charted and rows:
        images["Intervals"] = chart(charts.intervals, rows, metric, comparison.sign, width=4.5)
        for key in list({key: 0 for group in groups for key in group.swept})[:CHARTED_PARAMS]:
            images[f"Score against {key}"] = chart(charts.against, groups, key, metric, width=4.5)
    about = verdict.reason if len(comparison.envs) > 1 else ""
    return env or "Configurations", about, tables.of_env(comparison, env), images


def _best_trials(comparison: Comparison) -> list[tuple[Group, Run]]:
    """Return the best run of each env's leader, or on a single env of the first three groups."""
    each = SHOWN_TRIALS if len(comparison.envs) == 1 else 1
    groups = [g for own in comparison.envs.values() for g in own[:each] if g.iqm][:CHARTED_ENVS]

    def key(run: Run) -> tuple[bool, float, float]:
        return run.score is not None, comparison.sign * (run.score or 0), run.trained_for

    return [(group, max(group.runs, key=key)) for group in groups]


def _figures(run: Run) -> dict[str, str]:
    """Return the data URIs of the figures that a trial saved, by name."""
    files = fs.children(run.figures) if run.figures else []
    pngs = [file for file in files if file.name.endswith(".png")]
    return {png.name.removesuffix(".png"): data_uri("png", fs.read(png) or b"") for png in pngs}
