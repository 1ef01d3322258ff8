"""Closed pipes and terminals, full disks, busy machines, and other ways to start Python and Ray."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import ray
from commands import alive, command, started
from paths import ROOT, STORED
from stack import wait_for

import rayirl
from rayirl.service import janitor
from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.privacy import RAY_PRIVATE

TOY = {"name": "toy", "env": "rayirl/TwoEnds-v0", "algorithm": "dqn", "stop": {"env_steps": 500}}


@pytest.fixture
def toy(tmp_path, home):
    (tmp_path / "toy.yaml").write_text(json.dumps(TOY))
    return tmp_path / "toy.yaml"


def python(script, **options):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_closed_pipe_does_not_stop_a_sweep(toy, home):
    process = subprocess.Popen(
        command("run", toy), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    process.stdout.close()
    assert process.wait(200) == 0
    assert rayirl.load("toy").act(0) in (0, 1)


@pytest.mark.parametrize("words", [["list", STORED / "sweep-1"], ["schema"], ["--version"]])
def test_a_full_stdout(words):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command(*words), stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "Error: cannot write to stdout: No space left on device. Send it elsewhere.",
    )
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("seconds", [0, 0.3, 0.8, 1.5, 3, 5])
def test_ctrl_c_during_the_start(toy, home, seconds):
    with started("run", toy, "--set", "stop.env_steps=1e9", home=home) as process:
        wait_for(lambda: any("numpy" in each.path for each in process.memory_maps()))
        time.sleep(seconds)
        children = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=90)
        assert (process.returncode, "Traceback" in errors) == (130, False), errors
        assert not list(filter(alive, children))


def test_a_closed_terminal(toy, home):
    terminal, own = pty.openpty()
    words = ["setsid", "--ctty", *command("run", toy, "--set", "stop.env_steps=1e9")]
    hang_up = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # Tests may run under nohup.
    process = subprocess.Popen(words, stdin=own, stdout=own, stderr=own, preexec_fn=hang_up)
    os.close(own)
    try:
        wait_for(
            lambda: os.read(terminal, 10**5) and list(home.glob("toy/trials/*/checkpoints/0*"))
        )
        os.close(terminal)
        assert process.wait(90) == 130
    finally:
        process.kill()
    assert list(home.glob("toy/.drivers/*")) == []


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_stays_behind_a_killed_driver(toy, home, kill):
    with started("run", toy, "--set", "stop.env_steps=1e9", home=home) as process:
        wait_for(lambda: list(home.glob("toy/trials/*/checkpoints/0*")))
        children = process.children(recursive=True)
        (folder,) = {child.environ().get(janitor.MARK) for child in children} - {None}
        kill(process.pid, signal.SIGKILL)
        wait_for(lambda: not (Path(folder).exists() or any(map(alive, children))), 20)


def test_a_start_that_times_out_is_repeated_and_then_explained(monkeypatch):
    folders, failures = [], [2]

    def start(**options):
        folders.append(Path(options["_temp_dir"]))
        if len(folders) <= failures[0]:
            left_over.append(psutil.Popen(["sleep", "1000"]))
            raise Exception("The current node timed out during startup.")

    left_over = []
    monkeypatch.setattr(ray, "init", start)
    with embedded_ray():
        assert [folder.exists() for folder in folders] == [False, False, True]
        assert not list(filter(alive, left_over))
    failures[0] = 100
    with pytest.raises(rayirl.Halted, match="did not start, in 3 tries"), embedded_ray():
        pass


def test_a_notebook_starts_its_own_ray_after_a_run_and_before_one(tmp_path, home):
    # With this file in its home, Ray asks no cloud metadata server where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    script = f"""
import logging, ray, rayirl
def run():
    assert rayirl.run({TOY}, overwrite=True, quiet=True).status == "finished"
run()
ray.init(include_dashboard=False, num_cpus=1)
assert ray.get(ray.remote(lambda: 1).remote()) == 1
print("own", flush=True, file=__import__("sys").stderr)
run()
ray.shutdown()
run()
"""
    done = python(script, env=os.environ | RAY_PRIVATE | {"HOME": str(tmp_path)})
    assert (done.stdout, done.stderr.partition("own\n")[2]) == ("", "")


def test_under_uv_run_from_a_subfolder(toy, home):
    (toy.parent / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"')
    (inner := toy.parent / "experiments").mkdir()
    words = [f"{sys.prefix}/bin/uv", "run", "--offline", "--no-sync", "rayirl", "run", toy]
    variables = os.environ | {"UV_PROJECT_ENVIRONMENT": sys.prefix}
    done = subprocess.run(words, cwd=inner, env=variables, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr


def test_a_flow_loads_where_numba_can_cache_nothing(tmp_path):
    copy = shutil.copytree(ROOT / "rayirl", tmp_path / "rayirl", ignore=lambda *_: ["__pycache__"])
    (copy / "returns/__pycache__").touch()  # Even root cannot write into a file.
    script = f"import rayirl; print(rayirl.load('{STORED}/model-2').act(14), rayirl.__file__)"
    variables = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], "/dev/null")
    assert str(copy) in python(script, cwd=tmp_path, env=variables).stdout
