"""The commands that help to write an experiment file."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rayirl.cli import tables
from rayirl.cli.common import show
from rayirl.core.catalogue import ALGORITHMS
from rayirl.service.experiments import starter
from rayirl.service.experiments.schema import experiment_schema


def init(
    algorithm: Annotated[
        str,
        Argument(
            metavar="[ALGORITHM]",
            help=", ".join(ALGORITHMS),
            autocompletion=lambda: list(ALGORITHMS),
        ),
    ] = "flow_dqn",
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="By default ALGORITHM.yaml.")
    ] = None,
    sample_env: Annotated[
        bool, Option("--sample-env", help="Also write an env to start your own from.")
    ] = False,
) -> None:
    """Write a commented experiment file.

    \b
    rayirl init cameo
    rayirl init flow_dqn shop.yaml --sample-env
    """
    first, *others = starter.write(algorithm, file or Path(f"{algorithm}.yaml"), sample_env)
    tables.say(f"Wrote {first}, with {', '.join(each.name for each in others)}.")
    tables.say(f"Next: rayirl run {shlex.quote(str(first))}")


def schema() -> None:
    """Print the JSON Schema of experiment files.

    \b
    rayirl schema > rayirl.schema.json
    """
    show(experiment_schema())
