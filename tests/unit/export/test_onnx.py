import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from commands import in_process
from gymnasium import spaces
from paths import STORED
from players import MASKED, NESTED, THREE, VECTOR, player, samples

import rayirl
from rayirl.envs.spec import EnvSpec
from rayirl.export import checking, conversion, operators
from rayirl.export.graphs import LEVELS, PolicyGraph
from rayirl.service.sweep import check

ANSWERS = json.loads((STORED / "answers.json").read_text())
PICTURE = spaces.Dict(speed=VECTOR, view=spaces.Box(0, 255, (8, 9, 3), np.uint8))
LIMITS = spaces.Box(np.float32([[-0.2, 0, -np.inf]]), np.float32([[0.1, np.inf, np.inf]]))


def session_of(model):
    return checking.session_of(conversion.to_onnx(model).content)


def flattened(obs):
    """The documented layout: parts flattened, keys sorted, and discrete entries as they are."""
    if isinstance(obs, dict):
        obs = tuple(obs[key] for key in sorted(obs))
    return np.concatenate(list(map(flattened, obs))) if isinstance(obs, tuple) else np.ravel(obs)


def as_input(observations):
    is_nested = isinstance(observations[0], dict | tuple)
    return np.float32(list(map(flattened, observations)) if is_nested else observations)


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "params"),
    [
        ("flow_dqn", VECTOR, spaces.Discrete(3, start=-1), {"risk": "cvar", "layers": 2}),
        ("c51", spaces.Discrete(9, start=2), THREE, {"risk": "wang", "env": MASKED}),
        ("iqn", NESTED, spaces.MultiDiscrete([2, 3], start=[1, 0]), {"risk": "mean_variance"}),
        ("qr_dqn", PICTURE, THREE, {"quantiles": 100}),
        ("dqn", NESTED, THREE, {"encoder": "players:Reshaping"}),
        ("flow_sac", VECTOR, spaces.Box(np.float32([[0, -9]]), np.float32([[1, 40]])), {}),
        ("qr_sac", PICTURE, spaces.Box(-30, 30, (2,), int), {"critics": 2}),
        ("sac", NESTED, spaces.Box(-1, 1, ()), {"encoder": "players:Reshaping"}),
        ("bc", spaces.Box(-1, 1, (2, 3)), LIMITS, {}),
        ("cameo", NESTED, LIMITS, {"hidden": (5,)}),
    ],
)
def test_the_file_acts_and_predicts_as_the_model(algorithm, observations, actions, params):
    model, seen = player(algorithm, observations, actions, **params), samples(observations, 200)
    feed = {"obs": as_input(seen)}
    if model.needs_mask:
        feed["mask"] = np.eye(3, dtype=bool)[np.arange(200) % 3] | np.array([False, True, False])
    action, *returns = session_of(model).run(None, feed)
    expected = np.array(model.act_batch(seen, feed.get("mask")))
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(action, expected, atol=1e-5, strict=True)
    assert len(returns) == model.can("predict_returns")
    if returns:
        z = model.returns_batch(seen, expected)
        predicted = z.quantiles(torch.tensor(LEVELS)).T if model.is_distributional else z.mean
        np.testing.assert_allclose(returns[0], predicted.numpy(), atol=2e-3, strict=True)


def test_the_mask_of_two_binary_entries_is_over_joint_actions():
    session = session_of(player("dqn", VECTOR, spaces.MultiBinary(2), env=MASKED))
    feed = {"obs": as_input(samples(VECTOR, 4)), "mask": np.eye(4, dtype=bool)}
    assert session.run(["action"], feed)[0].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("algorithm", ["dist_irl", "maxent_irl", "cameo"])
def test_stored_models_run_without_torch_or_rayirl(algorithm, tmp_path):
    trial, out = STORED / "sweep-1" / ANSWERS[algorithm]["trial"], tmp_path / "policy.onnx"
    done = in_process("export", trial, "--out", out)
    assert (done.returncode, "int64 [batch]" in done.stdout) == (0, True)
    assert ("of the learnt reward" in done.stderr) == (algorithm == "dist_irl")
    script = (
        f"import sys, numpy, onnxruntime; session = onnxruntime.InferenceSession('{out}');"
        "print(session.run(['action'], {'obs': numpy.arange(16, dtype='f')})[0].tolist());"
        "assert not {'torch', 'rayirl'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(printed) == rayirl.load(trial).act_batch(range(16))
    assert str(STORED.parents[1]).encode() not in out.read_bytes()


def test_bad_inputs_fail_in_the_runtime():
    session = session_of(player("bc", spaces.Tuple([THREE, spaces.Box(0, 1, (1,))]), env=MASKED))

    def act(obs, mask=(0, 0, 1)):
        return session.run(None, {"obs": np.float32([obs]), "mask": np.array([mask], bool)})[0]

    assert act([2, 0.5]) == [2]
    for bad in ([3, 0], [-1, 0], [0.5, 0], [0, np.nan], [0, np.inf]):
        with pytest.raises(Exception, match="obs is outside its space"):
            act(bad)
    with pytest.raises(Exception, match="mask allows no action"):
        act([2, 0.5], mask=(0, 0, 0))


def test_a_file_that_acts_differently_is_not_kept(tmp_path, monkeypatch):
    player("bc").save(tmp_path / "model")
    (out := tmp_path / "policy.onnx").write_text("old")
    monkeypatch.setattr(PolicyGraph, "validated", lambda self, rows, mask: -rows)
    assert "exists" in in_process("export", tmp_path / "model", "--out", out).stderr
    done = in_process("export", tmp_path / "model", "--out", out, "--overwrite")
    assert (done.returncode, "actions differ" in done.stderr, out.read_text()) == (2, True, "old")


def test_the_users_class_needs_trust_outside_rayirl_home(home, tmp_path):
    model = player("dqn", env=EnvSpec(id="CartPole-v1"), encoder="players:Branching")
    model.save(tmp_path / "model")
    experiment = {"name": "own", "env": "CartPole-v1", "algorithm": "dqn", "stop": {"updates": 1}}
    record = check(experiment).create()
    model.save(in_home := next(iter(record.trials.values())).model)

    def refusal(*arguments):
        done = in_process("export", *arguments, "--out", tmp_path / "policy.onnx")
        assert (done.returncode, list(tmp_path.glob("*onnx*"))) == (2, [])
        return done.stderr

    assert "--trust to a command" in refusal(tmp_path / "model")
    assert "players:Branching must work under torch.export" in refusal(in_home)
    assert "must work under torch.export" in refusal(tmp_path / "model", "--trust")


def test_what_cannot_be_exported_is_refused(tmp_path, monkeypatch):
    plug_in = SimpleNamespace(params=SimpleNamespace(algorithm="mine:PPO"), has_memory=False)
    with pytest.raises(rayirl.InputError, match="mine:PPO acts through its own code"):
        conversion.to_onnx(plug_in)
    monkeypatch.chdir(tmp_path)
    assert "clusters tables" in in_process("export", "rayirl/c2m").stderr
    assert "ends in .onnx" in in_process("export", "any", "--out", "policy.pt").stderr
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in in_process("export", "any").stderr


def test_onnxruntimes_usage_reports_are_off_before_it_is_imported():
    script = (
        "import os, sys; del os.environ['ORT_DISABLE_TELEMETRY']; import rayirl.export;"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1", b"False"]


def test_the_normal_quantile_has_float32_precision():
    tails = torch.logspace(-30, -1, 60)
    levels = torch.cat([tails, torch.linspace(0.1, 0.9, 33), 1 - tails[tails > 1e-7]])
    expected = torch.special.ndtri(levels.double()).float()
    torch.testing.assert_close(operators.ndtri(levels), expected, rtol=2e-6, atol=1e-6)
    assert torch.special.ndtr(operators.ndtri(torch.tensor([0.0, 1.0])) + 4).tolist() == [0, 1]
