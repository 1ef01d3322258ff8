"""The commands that turn a stored model into a file: an episode to watch, or ONNX."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rayirl.cli import common, tables
from rayirl.cli.common import EnvOverrides, MaxSteps, Model, OtherEnv, Seed, Trust
from rayirl.errors import EnvError, InputError
from rayirl.io import fs
from rayirl.service import models, playing

Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
ONNX_EXTRA = ("onnx", "onnxruntime", "onnxscript")


def watch(
    reference: Model,
    out: Annotated[Path, Option("--out", "-o", help="A .gif or .csv file.")] = Path("episode.gif"),
    seed: Seed = 0,
    env: OtherEnv = None,
    overrides: EnvOverrides = None,
    max_steps: MaxSteps = None,
    trust: Trust = False,
    overwrite: Overwrite = False,
) -> None:
    """Save one episode as a GIF with the predicted returns, or as a table of steps.

    Without --env, this imports the env that the model names, and any class that it is built on.

    \b
    rayirl watch pole --out pole.gif
    rayirl watch 'ways#3' --out steps.csv --seed 7
    """
    common.check_target("--out", out, (".gif", ".csv"), overwrite)

    def play(as_gif: bool) -> playing.Watched:
        return common.with_env(
            lambda: playing.watch(reference, env, overrides or (), seed, max_steps, as_gif, trust)
        )

    as_gif = out.suffix.lower() == ".gif"
    try:
        watched = play(as_gif)
    except EnvError as error:
        if not as_gif:
            raise
        watched, out = play(as_gif=False), out.with_suffix(".csv")  # A faulty env fails again.
        tables.say(f"Note: There is no GIF, so the table of steps takes its place: {error}")
        common.check_target("--out", out, (".csv",), overwrite)
    _write(out, watched.content, watched.facts, watched.notes)


def export(
    reference: Model,
    out: Annotated[Path, Option("--out", "-o", help="A .onnx file.")] = Path("policy.onnx"),
    trust: Trust = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's policy as ONNX, after checking it under onnxruntime.

    \b
    rayirl export pole --out pole.onnx
    """
    common.check_target("--out", out, (".onnx",), overwrite)
    if not all(map(find_spec, ONNX_EXTRA)):
        raise InputError("export needs an extra. In rayirl's folder: pip install '.[onnx]'")
    with common.working():
        model = models.load_player(reference, trust or playing.is_in_home(reference))
        from rayirl.export.conversion import to_onnx

        exported = to_onnx(model)
    _write(out, exported.content, exported.interface, exported.notes)


def _write(out: Path, content: bytes, facts: dict[str, Any], notes: list[str]) -> None:
    with fs.replacing(out) as scratch:
        scratch.write_bytes(content)
    common.show(tables.facts({"path": str(out)} | facts))
    for note in notes:
        tables.say(f"Note: {note}")
