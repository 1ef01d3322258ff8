"""`init`, the schema, and help."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from commands import in_process
from paths import ROOT, STORED

from rayirl.core.catalogue import ALGORITHMS
from rayirl.service.experiments.schema import experiment_schema
from rayirl.service.experiments.source import Source
from rayirl.service.sweep import check

SAMPLED = [(name, ["--sample-env"]) for name in ("flow_dqn", "cameo", "dist_irl", "bc")]


@pytest.mark.parametrize(("algorithm", "options"), [*((name, []) for name in ALGORITHMS), *SAMPLED])
def test_a_new_file_is_valid_also_with_its_params_switched_on(
    algorithm, options, tmp_path, home, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert in_process("init", algorithm, *options).returncode == 0
    file = Path(f"{algorithm}.yaml")
    (trial,) = check(file).trials
    file.write_text(text := file.read_text().replace("\n  # ", "\n  "))
    assert set(Source.of(file).data["params"]) == set(trial.params)
    assert check(file).trials
    jsonschema.validate(Source.of(file).data, json.loads(Path("rayirl.schema.json").read_text()))
    again = in_process("init", algorithm)
    assert (again.returncode, "exists" in again.stderr, file.read_text()) == (2, True, text)


def test_the_schema_takes_the_examples_and_refuses_mistakes():
    validator = jsonschema.Draft7Validator(experiment_schema())
    validator.check_schema(validator.schema)
    for path in (ROOT / "tune_configs").glob("*.yaml"):
        validator.validate(good := Source.of(path).data)
    good = {"algorithm": "dqn", "stop": {"iterations": 1}}
    for mistake in (
        {"seed": 1},
        {"algorithm": "ppo"},
        {"params": {"atoms": 5}},
        {"params": {"lr": 2}},
    ):
        assert not validator.is_valid(good | mistake)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["list", STORED]])
def test_quick_commands_import_nothing_heavy(arguments):
    words = [sys.executable, "-X", "importtime", "-m", "rayirl", *arguments]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow", "pandas", "scipy", "numba"}
