"""The sections of the report's page: a table of configurations, and charts with their captions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rayirl.report import charts, tables
from rayirl.report.charts import Colours, chart
from rayirl.report.comparison import Comparison, Summary
from rayirl.report.groups import CPU_SECONDS, ENV_STEPS, RETURN, SECONDS, Group

CHARTED_ENVS, CHARTED_PARAMS = 8, 8
MEAN_TIME = "The same curves, with each point at the seeds' mean"
TIME_CAPTIONS = {
    CPU_SECONDS: f"{MEAN_TIME} CPU time. That counts a trial's process and its children, during "
    "training and periodic evaluations.",
    SECONDS: f"{MEAN_TIME} wall-clock time, which depends on what else the machine ran. Not every "
    "trial logged its CPU time; those with remote env runners, learners or actors do not.",
}


class Image(NamedTuple):
    title: str
    address: str
    """A data URI."""
    caption: str = ""
    legend: Sequence[tuple[str, str]] = ()
    """The colour and the label of each line. It is HTML text, so that long labels can wrap."""


class Section(NamedTuple):
    title: str
    about: str
    table: tables.TextTable
    ranked: int
    """The number of rows that have scores. They come first."""
    colours: list[str | None]
    """The colour that each row of the table has in the charts."""
    footnote: str
    images: list[Image]


def sections_of(comparison: Comparison) -> list[Section]:
    """Return a section for each env, after one on all envs if there are several."""
    overall = [_overall(comparison)] if len(comparison.envs) > 1 else []
    envs = enumerate(comparison.envs)
    return overall + [_env(comparison, env, charted=n < CHARTED_ENVS) for n, env in envs]


def _overall(comparison: Comparison) -> Section:
    """Build the section on normalised scores over all envs."""
    rows, images = comparison.overall.rows, []
    labels = {row.entrant.config_id: row.entrant.label for row in rows}
    colours = _colours(comparison, list(labels))
    if rows:
        caption = "The fraction of runs above each score, averaged over envs. Higher is better."
        profiles = chart(charts.profiles, rows, colours)
        images = [
            Image("Performance profiles", profiles, caption, _legend(labels, colours)),
            _intervals(rows, colours, "normalised score", sign=1),
        ]
    return Section(
        "All envs",
        "Scores are normalised: 0 is each env's worst run, and 1 its best.",
        tables.over_envs(comparison),
        len(rows),
        [colours.get(config_id) for config_id in labels],
        tables.explain_improvement(comparison.overall),
        images,
    )


def _env(comparison: Comparison, env: str | None, charted: bool) -> Section:
    """Build the section on one env, with charts only if `charted`."""
    groups, leaderboard = comparison.envs[env], comparison.leaderboards[env]
    images: list[Image] = []
    colours = _colours(comparison, [group.config_id for group in groups])
    if charted:
        for metric in dict.fromkeys([comparison.curve_metric, RETURN]):
            images += _learning_curves(comparison, groups, colours, metric)
    if charted and leaderboard.rows:
        images.append(_intervals(leaderboard.rows, colours, comparison.metric, comparison.sign))
        images += _against_params(groups, comparison.metric)
    return Section(
        env or "Configurations",
        leaderboard.verdict.reason if len(comparison.envs) > 1 else "",
        tables.of_env(comparison, env),
        len(leaderboard.rows),
        [colours.get(group.config_id) for group in groups],
        tables.explain_improvement(leaderboard),
        images,
    )


def _learning_curves(
    comparison: Comparison, groups: list[Group], colours: Colours, metric: str
) -> Iterator[Image]:
    """Yield a metric's curves against env steps, and against the best time that every run has.

    A metric other than the ranking's is left out if it was logged only once.
    """
    runs = [run for group in groups for run in group.runs_with(metric)]
    points = max((len(run.curves[metric]) for run in runs), default=0)
    if points < (1 if metric == comparison.curve_metric else 2):
        return
    is_proxy = metric == comparison.curve_metric != comparison.metric
    exported = not (is_proxy or metric.startswith("train/"))
    caption = "Lines are the IQM over seeds during training, and bands its interval."
    if is_proxy:
        caption = (
            f"This is not the score in the table: {comparison.metric} is measured only at the end, "
            f"so the curves show {metric} as a proxy. {caption}"
        )
    if exported:
        caption += " Diamonds are the seeds' exported models."
    if any(group.status == "pruned" for group in groups):
        caption += " Crosses mark where a configuration was pruned."
    captions = {ENV_STEPS: caption}
    if clocks := [each for each in TIME_CAPTIONS if all(run.has_clock(each) for run in runs)]:
        captions[clocks[0]] = TIME_CAPTIONS[clocks[0]]
    labels = {group.config_id: group.label for group in groups if group.runs_with(metric)}
    legend = _legend(labels, colours)
    if others := len(labels) - len(legend):
        legend.append((charts.GREY, f"{others:,} more"))
    name = f"{metric} (a proxy for {comparison.metric})" if is_proxy else metric
    for clock, text in captions.items():
        address = chart(charts.curves, groups, colours, metric, clock, exported)
        yield Image(f"{name} against {charts.clock_label(groups, clock)}", address, text, legend)


def _intervals(rows: list[Summary], colours: Colours, name: str, sign: int) -> Image:
    caption = "A black line is the IQM, a bar its interval, and a dot one run."
    if len(rows) > charts.MAX_INTERVALS:
        caption += f" These are the first {charts.MAX_INTERVALS} of {len(rows):,} configurations."
    return Image("Final scores", chart(charts.intervals, rows, colours, name, sign), caption)


def _against_params(groups: list[Group], metric: str) -> Iterator[Image]:
    """Yield a chart of the score against each swept param that has several values."""
    caption = "A dot is a configuration's IQM, and a line its interval."
    if any(group.status == "pruned" for group in groups):
        caption += " Crosses are pruned configurations, which have no score."
    swept = dict.fromkeys(key for group in groups for key in group.swept)
    varied = [k for k in swept if len({repr(g.swept[k]) for g in groups if k in g.swept}) > 1]
    if varied == ["algorithm"]:  # The chart would repeat that of the final scores.
        return
    for key in varied[:CHARTED_PARAMS]:
        yield Image(f"Score against {key}", chart(charts.against, groups, key, metric), caption)


def _colours(comparison: Comparison, ranked: list[str]) -> Colours:
    """Colour the first of the `ranked` configurations.

    Colours follow the sweep's order, so that a few configurations keep theirs on every env.
    """
    leaders = ranked[: len(charts.COLOURS)]
    ordered = dict.fromkeys(g.config_id for g in comparison.groups if g.config_id in leaders)
    return dict(zip(ordered, charts.COLOURS, strict=False))


def _legend(labels: dict[str, str], colours: Colours) -> list[tuple[str, str]]:
    """Return the colour and the label of each leader, given the labels by `config_id`."""
    return [(colours[each], label) for each, label in labels.items() if each in colours]
