"""The learner's return scale, gradients, diagnostics and notes."""

import math

import pytest
import torch
from loops import learner_of, q_loop, train

import rayirl
from rayirl.agents.notes import training_notes
from rayirl.agents.policies import upper_std
from rayirl.core.catalogue import HEADS
from rayirl.returns.atoms import Atoms
from rayirl.service.sweep import check


@pytest.mark.parametrize("algorithm", HEADS)
def test_a_late_large_return_changes_the_scale_but_no_prediction(algorithm):
    loop = q_loop("rayirl/Modes-v0", algorithm=algorithm)
    before = train(loop, 512).returns(0).mean
    (learner := learner_of(loop)).fit_return_scale(900.0)
    assert float(learner.network.return_scale) == 180
    assert torch.allclose(loop.model(learner.status().weights).returns(0).mean, before, atol=1e-3)


def test_nothing_is_learnt_before_a_reward():
    loop = q_loop("rayirl/Modes-v0", {"reward_scale": 0})
    assert train(loop, 512).returns(0).mean.abs().max() < 1e-9
    assert (loop.status.updates, loop.status.epsilon) == (0, 1)


@pytest.mark.parametrize(("bounds", "clipped"), [({"v_min": 0, "v_max": 6}, 0.25), ({}, 0)])
def test_c51_reports_the_mass_that_it_clips(bounds, clipped):
    loop = q_loop("rayirl/Bimodal-v0", algorithm="c51", epsilon_final=1, **bounds)
    train(loop, 2048)
    assert loop.status.diagnostics["clipped_mass"] == pytest.approx(clipped, abs=0.05)
    again = q_loop("rayirl/Bimodal-v0", algorithm="c51", **bounds)
    again.restore(loop.state())
    assert ("too narrow" in str(again.call_learner(training_notes))) == bool(clipped)


def test_c51_says_when_its_atoms_are_far_apart():
    loop = q_loop("CliffWalking-v1", algorithm="c51")
    train(loop, 512)
    assert "typical rewards apart" in loop.call_learner(training_notes)[0]


def test_a_bonus_that_has_not_decayed_is_noted():
    loop = q_loop("rayirl/Modes-v0", exploration="curiosity", schedule_steps=1_024)
    train(loop, 256)
    assert "curiosity's bonus" in loop.call_learner(training_notes)[-1]
    train(loop, 1_024)
    assert "curiosity's bonus" not in " ".join(loop.call_learner(training_notes))


def test_optimism_counts_the_upper_tail_alone():
    z = Atoms(torch.tensor([[-9.0, 0, 0, 0], [0, 0, 0, 4]]))
    assert upper_std(z).tolist() == pytest.approx([0, math.sqrt(16 / 4)], abs=0.15)


@pytest.mark.parametrize(
    ("algorithm", "params", "message"),
    [
        ("c51", {"v_min": 1, "v_max": 1}, "params.v_min: must be below v_max"),
        ("dqn", {"risk": "cvar"}, "params.risk: dqn learns only a mean"),
        ("iqn", {"risk": "cvar", "risk_level": 0}, "params.risk_level: cvar's"),
        ("flow_dqn", {"risk": "wang", "risk_level": 9}, "params.risk_level: wang's"),
        ("qr_dqn", {"risk_level": 0.1}, "the mean takes no level"),
        ("qr_dqn", {"v_min": 0}, "qr_dqn has no such param; c51 has"),
        ("dqn", {"buffer_size": 10**12}, "params.buffer_size: .* about 48,000.0 GB"),
    ],
)
def test_bad_params(algorithm, params, message, home):
    keys = {"env": "CartPole-v1", "algorithm": algorithm, "params": params}
    with pytest.raises(rayirl.InputError, match=message):
        check(keys | {"stop": {"iterations": 1}})


def test_a_missing_extra(home, monkeypatch):
    monkeypatch.setattr("rayirl.envs.extras.find_spec", lambda name: None)
    with pytest.raises(rayirl.InputError, match=r"pip install '.\[atari\]'"):
        check({"env": "ALE/Pong-v5", "algorithm": "dqn", "stop": {"iterations": 1}})
