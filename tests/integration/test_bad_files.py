"""A killed or damaged sweep gives the right result or our own message, never another score."""

import json
import os
import shutil
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest
from commands import in_process
from hypothesis import given
from hypothesis import strategies as st
from paths import SUPPORT
from simulated_sweeps import planned, played

import rayirl
from rayirl.errors import ResultWarning
from rayirl.io import storage
from rayirl.service.privacy import environment
from rayirl.service.records import lease, rows
from rayirl.service.records.record import SweepRecord

TOY = {"name": "toy", "env": "rayirl/TwoEnds-v0", "algorithm": "dqn", "seeds": [0]}
TOY |= {"params": {"hidden": [4], "warmup_steps": 200, "lr": {"grid": [1e-2, 1e-9]}}}
TOY |= {"stop": {"env_steps": 2100}, "evaluation": {"episodes": 2}}
DAMAGES = {
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:-400].ljust(len(content), b"\0"),
    "emptied": lambda content: b"",
    "{}": lambda content: b"{}",
}
FILES = ["sweep.json", "experiment.yaml", "mlflow.json", "../mlflow.db"]
FILES += [f"trials/{{}}/{name}" for name in ("trial.json", "status.json", "spaces.json")]
FILES += [f"trials/{{}}/{name}" for name in ("metrics.jsonl", "output.log", "figures/*")]
FILES += [f"trials/{{}}/{name}" for name in ("model/model.json", "model/weights*", "checkpoints/*")]


def scores(listing):
    return {trial["id"]: (trial["status"], trial["metrics"]) for trial in listing["trials"]}


ANSWERS = {
    "list": scores,
    "report": lambda report: (report["leader"], [group["scores"] for group in report["groups"]]),
    "evaluate": lambda played: (played["return_mean"], played["predicted_return"]),
    "sync": scores,
    "resume": scores,
}


def ask(command, out):
    options = {"report": ["--out", out], "evaluate": ["--episodes=2"]}.get(command, [])
    return in_process(command, "toy", *options, "--json")


@pytest.fixture(scope="module")
def original(without_tune, tmp_path_factory):
    folder, usual = tmp_path_factory.mktemp("original"), os.umask(0o002)
    with environment({"RAYIRL_HOME": str(folder / "runs")}):
        best = rayirl.run(TOY, quiet=True).best
        os.umask(usual)
        answers = {name: read(ask(name, folder / "out").json) for name, read in ANSWERS.items()}
    return SimpleNamespace(home=folder / "runs", best=best.id, answers=answers)


@pytest.fixture
def best(original, home):
    """The best trial of a copy of the sweep."""
    shutil.copytree(original.home, home)
    return SweepRecord.find("toy").trials[original.best]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", FILES)
def test_each_file_under_each_command(original, best, tmp_path, name, damage):
    files = list(best.sweep.glob(name.format(best.id)))
    assert files
    for file in files:
        file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert in_process("list").returncode == 0
    for command, read in ANSWERS.items():
        done = ask(command, tmp_path / "out")
        if done.returncode:
            assert (done.returncode, files[0].name in done.stderr) == (2, True), done.stderr
        else:
            assert read(done.json) == original.answers[command], command


@pytest.mark.parametrize("name", ["status.json", "metrics.jsonl", "model/weights.safetensors"])
def test_resume_restores_a_damaged_result(original, best, tmp_path, name):
    weights, file = (best.model / "weights.safetensors").read_bytes(), best.folder / name
    file.write_bytes(DAMAGES["zeroed"](file.read_bytes()))
    refused = ask("evaluate", None)
    assert (refused.returncode, f"rayirl resume {best.sweep}" in refused.stderr) == (2, True)
    for command in ("resume", "evaluate", "report"):
        assert ANSWERS[command](ask(command, tmp_path).json) == original.answers[command]
    assert (best.model / "weights.safetensors").read_bytes() == weights
    assert [row["step"] for row in best.rows()] == [1000, 2000, 2100]


def test_one_changed_digit_in_the_metrics(original, best):
    first, second, last = best.metrics.read_bytes().splitlines(keepends=True)
    best.metrics.write_bytes(first.replace(b"1000", b"1001") + second + last)
    listed = ask("list", None).json
    assert scores(listed) == original.answers["list"]
    assert "its curves lack those points" in str(listed)
    best.metrics.write_bytes(first + second + last.replace(b'mean": 5', b'mean": 6'))
    assert "the final scores are missing" in ask("list", None).stderr


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_no_changed_byte_changes_a_row(position, change):
    written = [rows.new_row({"env_steps": n, "eval/x": n / 7}, None) | {"time": 1} for n in (1, 2)]
    content = bytearray(b"".join(map(storage.to_json_line, written)))
    content[position % len(content)] ^= change
    intact, _ = rows.parse(bytes(content))
    assert len(intact) < 2
    assert all(row in written for row in intact)


def test_a_model_that_was_changed(best, tmp_path):
    rayirl.load(best.model).save(folder := tmp_path / "saved")
    described = json.loads((folder / "model.json").read_text())
    described["params"]["gamma"] = 0.89
    (folder / "model.json").write_text(json.dumps(described))
    with pytest.warns(ResultWarning, match="has changed since"):
        rayirl.load(folder)
    del described["crc32"]
    (folder / "model.json").write_text(json.dumps(described))
    assert rayirl.load(folder).params.gamma == 0.89
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(rayirl.InputError, match="checksum differs"):
        rayirl.load(folder)


def test_files_of_the_finder_and_damaged_leases_are_passed_over(original, best):
    for folder in (best.sweep / lease.FOLDER, best.checkpoints, best.figures, best.folder.parent):
        for name in (".DS_Store", "._000000003.safetensors", "._a.png", "a.json"):
            (folder / name).write_bytes(b"\0\0\0\1Bud1\xff")
    assert scores(ask("resume", None).json) == original.answers["list"]


def test_a_damaged_mlflow_json_is_noted_and_rewritten(best):
    (best.sweep / "mlflow.json").write_text("{}")
    assert "mlflow.json is damaged" in ask("evaluate", None).stderr
    assert all(trial["mlflow_run_id"] for trial in ask("sync", None).json["trials"])


def test_a_damaged_search_is_judged_again(home):
    def score(trial, steps):
        return trial.params["batch_size"]

    keys = {"params": {"batch_size": {"grid": [1, 2, 3, 4]}}, "tune": {"scheduler": "asha"}}
    whole, record = (
        played(planned(name, **keys), score, turns) for name, turns in [("a", 99), ("b", 5)]
    )
    (record.folder / "search.json").write_text("{}")
    with pytest.raises(rayirl.InputError, match="Remove it"):
        played(record, score)
    (record.folder / "search.json").unlink()
    assert played(record, score).rung_scores() == whole.rung_scores()


def test_files_follow_the_umask(original):
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in original.home.rglob("*")}
    assert [path for path, mode in modes.items() if mode & 0o044 != 0o044] == []
    assert {mode for path, mode in modes.items() if "toy" in path.parts} == {0o664, 0o775}


def test_a_copy_of_a_live_sweep_is_not_running(best, home):
    with lease.holding(best.sweep):
        shutil.copytree(best.sweep, home / "copy")
        (home / "link").symlink_to(best.sweep)
        assert [lease.is_held(home / name) for name in ("toy", "link", "copy")] == [1, 1, 0]
        assert "was taken while it ran" in in_process("sync", "copy").stderr
        with lease.holding(home / "copy"):
            assert lease.is_held(best.sweep)


def test_a_kill_at_any_file_operation_is_resumed_to_the_same_result(tmp_path):
    command = [sys.executable, SUPPORT / "kill_points.py", tmp_path, "3"]
    results = json.loads(subprocess.check_output(command, timeout=900).splitlines()[-1])
    assert list(results.values()) == [{"points": 3, "failed": []}] * 6
