"""`evaluation.video`: an episode of a trial's exported model, as a GIF.

Envs render in a new process, so that a graphics library that crashes or hangs costs only the video.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cloudpickle

from rayirl.core.trial import Trial
from rayirl.envs.conforming import closing
from rayirl.envs.rendering import render, with_rendering
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError, describe, redact
from rayirl.io import fs
from rayirl.io.fs import StoragePath
from rayirl.service import models
from rayirl.service.containment import contained

MAX_SECONDS, MAX_CHECK_SECONDS = 300, 60
MAX_ENVS_CHECKED = 3
NO_ENV = "there is no env to play."


def record(trial: Trial, model: StoragePath) -> tuple[bytes | None, list[str]]:
    """Return the GIF of a trial's exported model, or else a note on why there is none."""
    try:
        if trial.env is None:
            raise EnvError(NO_ENV)
        with fs.local(model) as folder:
            return _in_new_process(partial(_animate, trial, folder), MAX_SECONDS), []
    except (EnvError, InputError, OSError) as error:
        return None, [f"There is no video: {error}"]


def notes_before(trials: Sequence[Trial]) -> list[str]:
    """Render a frame of the first few envs, and return a note for each that will give no video."""
    asking = [trial for trial in trials if trial.evaluation.video]
    notes = [f"There will be no video: {NO_ENV}" for trial in asking if trial.env is None][:1]
    env_specs = {trial.env.id: _env_of(trial) for trial in asking if trial.env}
    for name, env_spec in list(env_specs.items())[:MAX_ENVS_CHECKED]:
        try:
            _in_new_process(partial(_render_once, env_spec), MAX_CHECK_SECONDS)
        except EnvError as error:
            notes.append(f"On this machine, {name} will give no video: {error}")
    return notes


def _env_of(trial: Trial) -> EnvSpec:
    return trial.env_spec.with_own_reward().with_config(trial.evaluation.env_config)


def _animate(trial: Trial, folder: Path) -> bytes:
    from rayirl.evaluation.animation import animation
    from rayirl.evaluation.recording import record_episode

    model, max_steps = models.load_player(folder, trust=True), trial.evaluation.max_steps
    return animation(record_episode(model, _env_of(trial), trial.seed, max_steps, rendered=True))


def _render_once(env_spec: EnvSpec) -> bytes:
    with closing(with_rendering(env_spec).make()) as env:
        env.reset(seed=0)
        return render(env).tobytes()


def _in_new_process(work: Callable[[], bytes], seconds: float) -> bytes:
    """Call `work` in a new Python process. Raises an EnvError if that fails in any way."""
    with tempfile.TemporaryDirectory() as scratch:
        (exchange := Path(scratch, "exchange")).write_bytes(cloudpickle.dumps(work))
        # With -P, the working directory cannot shadow a module. This process's path is passed on.
        command = [sys.executable, "-P", "-c", f"import {__name__} as v; v.serve()", str(exchange)]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        try:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, env=variables, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise EnvError(f"rendering took over {seconds} s.") from None
        if status:
            raise EnvError(f"the process that rendered the env ended with status {status}.")
        answer = cloudpickle.loads(exchange.read_bytes())
    if isinstance(answer, str):
        raise EnvError(answer)
    return answer


def serve() -> None:
    """In the new process, replace the function in the file by its result or its error's text."""
    exchange = Path(sys.argv[1])
    try:
        answer = contained(cloudpickle.loads(exchange.read_bytes()))
    except (InputError, EnvError) as error:
        answer = str(error)
    except Exception as error:
        answer = redact(describe(error).strip().splitlines()[-1])
    exchange.write_bytes(cloudpickle.dumps(answer))
