"""The command that says what a learnt reward pays for."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rayirl.cli import common, tables
from rayirl.cli.common import AsJson, Model
from rayirl.cli.figures import FIGURE_SUFFIXES, save_figure

SHOWN_FEATURES = 30
LEGEND = (
    "effect: the change in a step's reward for one standard deviation (std) more of the feature, "
    "or for a category its best value less its worst. range: the change from worst to best."
)
INTERVALS = " low and high: the 90% interval for another seed, on the same demonstrations."


def explain(
    reference: Model,
    figure: Annotated[Path | None, Option(metavar="FILE.png", help="Draw it too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a model's learnt reward pays for, with intervals over its sweep's seeds.

    \b
    rayirl explain drivers --figure reward.png
    """
    from rayirl.report.explanation_figure import HEADINGS, explanation_figure
    from rayirl.service import explaining

    if figure:
        common.check_target("--figure", figure, FIGURE_SUFFIXES, overwrite=True)
    explanation, notes = common.with_env(lambda: explaining.explain(reference))
    if figure:
        save_figure(explanation_figure(explanation, reference), figure)
    report: dict[str, Any] = {"model": reference} | explanation.described() | {"notes": notes}
    if as_json:
        common.show(report)
    else:
        common.show(tables.records(report["features"], SHOWN_FEATURES))
        for name, heading in HEADINGS.items():
            if states := explanation.states[name]:
                rows = [x.described() | {"state": explanation.label(x)} for x in states]
                common.show(tables.records(rows, None, heading))
        tables.say(LEGEND + INTERVALS * (report["seeds"] > 1))
    for note in notes:
        tables.say(f"Note: {note}")
