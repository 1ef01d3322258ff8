import json
import os
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from commands import in_process
from paths import STORED
from PIL import Image, ImageColor, ImageSequence
from players import player_for

import rayirl
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation import animation, recording
from rayirl.service.sweep import check

ANSWERS = json.loads((STORED / "answers.json").read_text())
LEDGER = EnvSpec(id="watched_envs:Ledger", action_mask=True)
PAINTED, POLE = EnvSpec(id="watched_envs:Painted"), EnvSpec(id="CartPole-v1")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):
        yield


def watch(model, *arguments):
    model.save("model")
    return in_process("watch", "model", *arguments)


def frames_of(path="episode.gif"):
    with Image.open(path) as gif:
        return [np.array(each.convert("RGB"), int) for each in ImageSequence.Iterator(gif)]


def test_an_env_that_does_not_render_gets_the_table():
    done = watch(model := player_for(LEDGER))
    assert (done.returncode, os.path.exists("episode.gif")) == (0, False)
    assert "does not render" in done.stderr and "observation['view']" in done.stderr
    table = pd.read_csv("episode.csv")
    expected = {
        "step": [0, 1, 2],
        "'=cmd()": [0, 1, 2],
        "température[0]": [0.1] * 3,
        "température[1]": [-0.5] * 3,
        "observation.reward": [-1] * 3,
        "action": [6, 5, 5],
        "legal_actions": ["[6]", "[5]", "[5]"],
        "reward": [1, 2, 3],
        "return_so_far": [1, 3, 6],
        "terminated": [0, 0, 1],
        "truncated": [0, 0, 0],
    }
    assert table.iloc[:, : len(expected)].to_dict("list") == expected
    z = model.returns(LEDGER.make().reset()[0], 6)
    predicted = table.loc[0, ["predicted_mean", "predicted_q05", "predicted_q95"]].tolist()
    assert predicted == pytest.approx(np.array([z.mean, z.icdf(0.05), z.icdf(0.95)]), abs=1e-3)
    again = in_process("watch", "model", "--max-steps=1")
    assert (again.returncode, "episode.csv exists" in again.stderr) == (2, True)
    assert len(pd.read_csv("episode.csv")) == 3


def test_it_plays_the_episode_that_evaluate_plays():
    done = watch(player_for(POLE, "dqn"), "--out=steps.csv", "--seed=3")
    scores = in_process("evaluate", "model", "--episodes=1", "--seed=3", "--json").json
    table = pd.read_csv("steps.csv")
    assert (done.returncode, len(table)) == (0, scores["length_mean"])
    assert list(table.filter(like="predicted")) == ["predicted_mean"]
    assert table.predicted_mean[0] == pytest.approx(scores["predicted_return"], abs=1e-4)
    assert in_process("watch", "model", "--seed=3").returncode == 0
    assert len(frames_of()) == len(table) + 1


def test_a_logs_columns_name_the_features(home):
    with open("log.csv", "w") as log:
        log.write("episode,x,v,angle,spin,action\n0,0,0,0,0,1\n0,0,0.2,0,-0.3,0\n0,0,0,0,0,\n")
    demos = {"path": "log.csv", "columns": {"obs": ["x", "v", "angle", "spin"]}}
    keys = {"name": "clone", "env": POLE.id, "algorithm": "bc", "stop": {"updates": 1}}
    (trial,) = check(keys | {"demos": demos}).create().trials.values()
    player_for(POLE, "bc").save(trial.model)
    in_process("watch", trial.model, "--out=steps.csv")
    assert list(pd.read_csv("steps.csv"))[:6] == ["step", "x", "v", "angle", "spin", "action"]


@pytest.mark.parametrize("algorithm", ["flow_dqn", "bc"])
def test_frames_have_a_panel_only_if_returns_are_predicted(algorithm):
    assert watch(player_for(PAINTED, algorithm)).returncode == 0
    frames, blue = frames_of(), ImageColor.getrgb(animation.BLUE)
    assert [frame[100, 200].tolist() for frame in frames] == [[0, 0, 0]] * 3 + [[255, 0, 0]]
    assert frames[0].shape[1] == (760 if algorithm == "flow_dqn" else 400)
    bars = (np.abs(frames[0][:, 510:] - blue).max(2) < 16).sum()
    assert (bars > 300) == (algorithm == "flow_dqn")


def test_one_policy_of_a_set():
    policy = f"{STORED / 'sweep-1' / ANSWERS['cameo']['trial']}#0"
    assert in_process("watch", policy, "--out=steps.csv").returncode == 0
    table = pd.read_csv("steps.csv")
    assert table.action.tolist() == rayirl.load(policy).act_batch(table.observation.tolist())
    assert in_process("watch", policy).returncode == 0
    assert len(frames_of()) == len(table) + 1


def test_long_episodes_are_thinned_and_keep_their_end(monkeypatch):
    monkeypatch.setattr(recording, "MAX_FRAMES", 10)
    done = watch(player_for(PAINTED, "bc"), "--set=env_config.length=35")
    assert "one step in 4" in done.stderr
    assert [frame[100, 200, 0] for frame in frames_of()] == [0] * 9 + [255]
    monkeypatch.setattr(animation, "MAX_BYTES", 700_000)
    noisy = ["--set=env_config={fault: noise, length: 99}", "--max-steps=8", "--overwrite"]
    assert "cut at 8 steps" in in_process("watch", "model", *noisy).stderr
    assert (len(frames_of()), os.path.getsize("episode.gif") <= 700_000) == (3, True)


@pytest.mark.parametrize(
    ("argument", "status", "message"),
    [
        ("--set=env_config.fault=raise", 0, "render raised RuntimeError: no paint"),
        ("--set=env_config.fault=pygame", 0, "pip install '.[video]'"),
        ("--env=CartPole-v1", 2, "spaces differ"),
        ("--out=episode.mp4", 2, "ends in .gif, .csv"),
    ],
)
def test_faults_and_bad_input(argument, status, message):
    done = watch(player_for(PAINTED, "bc"), argument)
    assert (done.returncode, message in done.stderr) == (status, True)
    assert sorted(os.listdir()) == (["model"] if status else ["episode.csv", "model"])
