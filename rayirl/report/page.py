"""The report as one HTML file, which has no scripts and loads no external resources."""

from collections import defaultdict
from contextlib import suppress
from io import BytesIO

import jinja2

from rayirl.envs.learnt_reward import Reward
from rayirl.errors import InputError
from rayirl.io import fs
from rayirl.io.storage import MODEL_FILE, read_json, read_model
from rayirl.report.charts import data_uri
from rayirl.report.comparison import Comparison
from rayirl.report.explanation import MAX_SEEDS, Explanation
from rayirl.report.explanation_figure import explanation_figure
from rayirl.report.groups import Group, Run
from rayirl.report.sections import CHARTED_ENVS, Image, sections_of

SHOWN_ROWS, SHOWN_TRIALS = 10, 3
LABEL_WIDTH, CHARACTER_WIDTH, PADDING = 16, 0.6, 1.4
IMAGE_KINDS = ("png", "gif")


def render(comparison: Comparison, advice: list[str], run_best: str) -> str:
    """Return the page's HTML.

    `advice` are lines shown under the verdict, and `run_best` is the command that runs best.yaml.
    """
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    sections, failures = sections_of(comparison), defaultdict(list)
    for run in (run for group in comparison.groups for run in group.runs if run.error):
        failures[run.error].append(f"{run.sweep}/{run.id}")
    best = [
        (group, run, _explanations(group) + _figures(run))
        for group, run in _best_trials(comparison)
    ]
    return pages.get_template("page.html").render(
        comparison=comparison,
        advice=advice,
        run_best=run_best,
        sections=sections,
        table_width=max((_width(*section.table) for section in sections), default=0),
        shown_rows=SHOWN_ROWS,
        failures=failures,
        best=best,
    )


def _width(headers: list[str], rows: list[list[str]]) -> int:
    """Estimate the least width of a table in em. Only its labels and its headers can wrap."""
    _, *columns = zip(headers, *rows, strict=True)
    lengths = [max(map(len, [*header.split(), *cells])) for header, *cells in columns]
    return round(LABEL_WIDTH + sum(CHARACTER_WIDTH * length + PADDING for length in lengths))


def _best_trials(comparison: Comparison) -> list[tuple[Group, Run]]:
    """Return the best run of each env's leader, or on a single env of the first three groups."""
    each = SHOWN_TRIALS if len(comparison.envs) == 1 else 1
    groups = [g for own in comparison.envs.values() for g in own[:each] if g.iqm][:CHARTED_ENVS]

    def key(run: Run) -> tuple[bool, float, float]:
        return run.score is not None, comparison.sign * (run.score or 0), run.trained_for

    return [(group, max(group.runs, key=key)) for group in groups]


def _explanations(group: Group) -> list[Image]:
    """Return the figure of what the group's seeds learnt as a reward, if several learnt one."""
    rewards = []
    for run in group.runs[:MAX_SEEDS]:
        if run.status == "finished" and run.model and fs.is_file(run.model / MODEL_FILE):
            with suppress(InputError):  # A damaged model is reported where it is used.
                if "feature_names" in read_json(run.model / MODEL_FILE):
                    rewards.append(Reward.from_stored(*read_model(run.model)))
    if len(rewards) < 2:
        return []
    figure = explanation_figure(Explanation(list(filter(None, rewards))), group.label)
    figure.savefig(file := BytesIO(), format="png")
    return [Image("The reward, over all seeds", data_uri("png", file.getvalue()))]


def _figures(run: Run) -> list[Image]:
    """Return the figures and any video that a trial saved."""
    images = []
    for file in fs.children(run.figures) if run.figures else []:
        name, _, kind = file.name.rpartition(".")
        if kind in IMAGE_KINDS and not name.startswith("."):
            title = name.replace("_", " ").capitalize()
            images.append(Image(title, data_uri(kind, fs.read(file) or b"")))
    return images
