"""What the benchmarks share: a scratch home, held-out seeds, and Markdown tables."""

import json
import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean

import rayirl
from rayirl.service.embedded_ray import embedded_ray

SEEDS = [100, 101, 102, 103, 104]  # Defaults were chosen on seeds below 100.
HERE = Path(__file__).parent
CONFIGS = HERE.parent / "tune_configs"


def sweep(**experiment):
    """The trials of an experiment, which must all finish."""
    return finished(rayirl.run(experiment, overwrite=True, quiet=True)).trials


def resumable(experiment, **settings):
    """Run a file or a named dict, one trial at a time, or continue it if RAYIRL_HOME holds it."""
    name = experiment.stem if isinstance(experiment, Path) else experiment["name"]
    if (Path(os.environ["RAYIRL_HOME"]) / name).exists():
        return finished(rayirl.resume(name, quiet=True))
    overrides = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return finished(rayirl.run(experiment, [*overrides, "tune.max_concurrent=1"], quiet=True))


def finished(result):
    for trial in result.trials:
        if trial.status != "finished":
            sys.exit(f"{trial.id} failed: {trial.error}")
    return result


def spread(values, worst=max, digits=3):
    """The mean, and the worst in brackets."""
    values = list(values)
    return f"{fmean(values):.{digits}f} ({worst(values):.{digits}f})"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def main(ray=True, **parts):
    """Run the parts named on the command line, or all of them, on one Ray."""
    chosen = sys.argv[1:] or list(parts)
    if unknown := set(chosen) - set(parts):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(parts)}.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("RAYIRL_HOME", scratch)
        os.chdir(HERE)  # Experiments name the envs and wrappers in this folder.
        with embedded_ray() if ray else nullcontext():
            for name in chosen:
                parts[name]()
