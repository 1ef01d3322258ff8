"""`dagger` in a sweep."""

import shutil

import numpy as np
import pytest
from commands import in_process

import rayirl
from rayirl.service.records import rerun
from rayirl.service.records.record import SweepRecord
from rayirl.service.sweep import check

SHARED = {"env": "CartPole-v1", "algorithm": "dagger", "evaluation": {"episodes": 3}}
SHARED |= {"stop": {"env_steps": 3_000}, "params": {"hidden": [32], "lr": 0.01}}

pytestmark = pytest.mark.usefixtures("without_tune", "home")


def test_a_model_is_distilled_from_the_sweeps_own_copy(home, tmp_path):
    balance = "rayirl.envs.controllers:balance_pole"
    rayirl.run(SHARED | {"name": "teacher", "expert": balance}, quiet=True)
    teacher, keys = rayirl.load("teacher"), {"name": "pupil", "expert": "teacher"}
    limited = {"params": {"hidden": [8], "lr": 0.01, "max_queries": 900}}
    rayirl.run(SHARED | keys | limited, quiet=True)
    shutil.rmtree(home / "teacher")
    (trial,) = rayirl.resume("pupil", ["stop.env_steps=5000"], quiet=True).trials
    assert (trial.metrics["env_steps"], trial.metrics["train/queries"]) == (5_000, 900)
    obs = np.random.default_rng(0).normal(0, [0.1, 0.2, 0.03, 0.3], (200, 4))
    assert np.mean(np.equal(rayirl.load("pupil").act_batch(obs), teacher.act_batch(obs))) > 0.9

    assert in_process("export", "pupil", "--out", tmp_path / "pupil.onnx").returncode == 0
    best = tmp_path / "best" / "best.yaml"
    rerun.write([SweepRecord.find("pupil")], trial.config_id, "eval/return_mean", "max", best)
    assert check(best).trials[0].config_id == trial.config_id


def test_experts_are_swept_beside_another_algorithm_and_a_warm_start_keeps_the_policy():
    grid = {"grid": ["rayirl.envs.controllers:balance_pole", "experts:coin"]}
    mixed = SHARED | {"name": "mixed", "algorithm": ["dagger", "dqn"], "expert": grid}
    good, bad, other = rayirl.run(mixed, quiet=True).trials
    assert ("disagrees" in str(good.notes), "disagrees" in str(bad.notes)) == (False, True)
    assert (other.algorithm, other.status) == ("dqn", "finished")
    warm = {"name": "warm", "expert": grid["grid"][0], "init_from": good.model}
    (trial,) = rayirl.run(SHARED | warm | {"stop": {"updates": 50}}, quiet=True).trials
    assert (trial.metrics["updates"], trial.metrics["env_steps"]) == (50, 200)
    assert trial.metrics["train/disagreement"] < 0.15
