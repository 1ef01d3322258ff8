"""Running the `rayirl` command, and checking what it mirrored."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from tempfile import TemporaryFile
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest

from rayirl.cli.main import main
from rayirl.service.privacy import environment


def assert_mirrored(run, metrics):
    """A trial's metrics are its exported model's, which MLflow holds apart from the curves."""
    logged = run.data.metrics
    assert {name: logged.get(f"model/{name}", logged.get(name)) for name in metrics} == (
        pytest.approx(metrics)
    )


def command(*arguments):
    """With -P the working directory is not on the import path, as for the installed command."""
    return [sys.executable, "-P", "-m", "rayirl", *map(str, arguments)]


def rayirl_cli(*arguments, home, cwd=None, **variables):
    """Run the real command in a process of its own."""
    env = os.environ | {"RAYIRL_HOME": str(home)} | variables
    done = subprocess.run(
        command(*arguments), env=env, cwd=cwd, capture_output=True, text=True, timeout=240
    )
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done


def in_process(*arguments, home=None):
    """As `rayirl_cli`, less the seconds that a new process takes to import.

    Envs run in this process too. The real command forks for them before it starts Ray, but here an
    earlier test may have run Ray, whose native threads make a forked child crash.
    """
    variables = {"RAYIRL_HOME": str(home)} if home else {}
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err, environment(variables):
        with (
            redirect_stdout(out),
            redirect_stderr(err),
            patch("signal.signal"),
            patch("rayirl.cli.common.contained", lambda work: work()),
            pytest.raises(SystemExit) as ended,
        ):
            main(list(map(str, arguments)))
        out.seek(0), err.seek(0)
        done = SimpleNamespace(returncode=ended.value.code, stdout=out.read(), stderr=err.read())
    done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done


@contextmanager
def started(*arguments, home):
    process = psutil.Popen(
        command(*arguments), env=os.environ | {"RAYIRL_HOME": str(home)}, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True,
    )  # fmt: skip
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
