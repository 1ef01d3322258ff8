"""The command that compares configurations."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from rayirl.cli import tables
from rayirl.cli.common import TRIAL_FAILED, AsJson, show, sweep_names
from rayirl.service.records.record import SweepRecord


def report(
    names: Annotated[
        list[str],
        Argument(metavar="SWEEP...", help="Names, folders or URIs.", autocompletion=sweep_names),
    ],
    metric: Annotated[str | None, Option(help="By default the sweep's tune.metric.")] = None,
    mode: Annotated[
        Literal["max", "min"] | None, Option(help="Whether higher or lower is better.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="By default SWEEP-report, here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare configurations over seeds, and name any winner.

    Writes report.html, report.csv, and the leader as best.yaml.

    \b
    rayirl report pole
    rayirl report pole pole-wide --metric eval/cvar
    """
    from rayirl.report import tables as texts  # These import SciPy and Matplotlib.
    from rayirl.service.records.reporting import SweepReport

    found = SweepReport.of([SweepRecord.find(name) for name in names], metric, mode)
    comparison = found.comparison
    files = found.write(out or Path(f"{'+'.join(comparison.sweeps)[:60]}-report"))
    if as_json:
        show(comparison.to_dict() | {"files": files})
    else:
        several = len(comparison.envs) > 1
        for env, leaderboard in comparison.leaderboards.items():
            print(f"{comparison.metric}{f' on {env}' if env else ''}")
            show(tables.of(*texts.of_env(comparison, env), tables.MAX_ROWS))
            if several:
                print(f"{leaderboard.verdict.reason}\n")
        if several:
            print("Normalised scores on all envs")
            show(tables.of(*texts.over_envs(comparison), tables.MAX_ROWS))
        print(comparison.overall.verdict.reason, flush=True)
        if explanation := texts.explain_improvement(comparison.overall):
            tables.say(explanation)
    lines = [*comparison.notes, *tables.counted_notes(comparison.trial_notes)]
    lines += [*found.advice(), f"The page: {files['html']}"]
    if files["best"]:
        lines.append(f"The leader on fresh seeds: rayirl run {shlex.quote(files['best'])}")
    tables.say("\n".join(lines))
    if all(run.status == "failed" for group in comparison.groups for run in group.runs):
        raise Exit(TRIAL_FAILED)
