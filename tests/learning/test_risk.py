"""Rare outcomes are learnt or reported, and a risk-averse agent avoids them."""

import math
from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from commands import in_process
from loops import SEED, learner_of, q_loop, train

from rayirl.agents.notes import training_notes
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.returns.atoms import Atoms
from rayirl.returns.risk import Risk

PLANT, START = "rayirl/Plant-v0", [0, 0.5, 0.5]


@cache
def trained(algorithm, outcome=-100, chance=0.01, steps=1, **params):
    """The warm-up is long enough to hold a rare outcome, which sets the return scale."""
    config = {"outcome": outcome, "chance": chance, "steps": steps}
    loop = q_loop(PLANT, config, algorithm, warmup_steps=1_500, schedule_steps=12_000, **params)
    return train(loop), loop.call_learner(training_notes), learner_of(loop).replay.ring


@pytest.mark.parametrize(("outcome", "layers"), [(-100, 1), (100, 1), (-100, 2)])
def test_the_flow_learns_a_rare_outcome_in_either_tail(outcome, layers):
    """Two layers take the torch code, and one the compiled kernels.

    The truth is what training saw: about 60 rare outcomes, give or take 8. A head that misses them
    has a relative error of 1 in their probability, and an error of 1 in the mean. One seed in ten
    errs by 0.4 in a run this short, so this takes the median of three.
    """
    found, starts = [], np.random.default_rng(0).random((200, 3)) * [0, 1, 1]
    for seed in range(SEED, SEED + 3):
        model, notes, ring = trained("flow_dqn", outcome, layers=layers, epsilon_final=1, seed=seed)
        rewards = ring.get(ring.newest_index(len(ring)))
        rewards = rewards["reward"][rewards["action"] == 1]
        z = model.returns_batch(starts, [1] * 200)
        below = z.cdf(outcome / 2).mean()
        ratio = (below if outcome < 0 else 1 - below) / (rewards.abs() > 50).float().mean()
        extreme = z.icdf(0.002 if outcome < 0 else 0.998).mean()
        found.append([ratio - 1, extreme / outcome - 1, z.mean.mean() - rewards.mean(), len(notes)])
    assert (np.median(np.abs(found), 0) < [0.35, 0.2, 0.35, 1]).all(), found


@pytest.mark.parametrize(
    ("algorithm", "outcome", "word"), [("qr_dqn", -100, "losses"), ("iqn", 100, "gains")]
)
def test_a_head_that_misses_a_rare_outcome_says_so(algorithm, outcome, word):
    _, (note,), _ = trained(algorithm, outcome, chance=0.003, epsilon_final=1)
    assert f"rare, large {word}" in note and "use flow_dqn" in note


def test_c51_says_when_its_range_leaves_out_a_rare_outcome():
    _, notes, _ = trained("c51", chance=0.003, epsilon_final=1, v_min=-5, v_max=5)
    assert any("rare, large losses" in note and "v_min" in note for note in notes)


def test_evaluate_gives_the_real_and_the_predicted_cvar(tmp_path):
    """Action 1 earns 3 + N(0, 0.5), less 100 once in a hundred."""
    model, *_ = trained("flow_dqn", -100, layers=1, epsilon_final=1)
    model.env = EnvSpec(id=PLANT, config={"steps": 1})
    model.save(tmp_path)
    found = in_process("evaluate", tmp_path, "--episodes=10000", "--json").json
    assert found["cvar_level"] == 0.1
    assert found["cvar"] == pytest.approx(-7.8, abs=3)
    assert found["predicted_cvar"] == pytest.approx(-7.8, abs=6)
    safe = in_process("evaluate", tmp_path, "--risk=cvar", "--risk-level=0.05", "--episodes=300")
    assert "predicted cvar" in safe.stdout and "Raise --episodes to" in safe.stderr
    other = in_process("evaluate", tmp_path, "--set=env_config.chance=0.3", "--json").json
    assert math.isclose(other["cvar"], -68.5, abs_tol=1) and "this is another" in other["notes"][0]


@pytest.mark.parametrize(("risk", "action"), [("mean", 1), ("cvar", 0)])
def test_the_mean_takes_a_gamble_and_cvar_does_not(risk, action):
    """Action 0 earns 1. Action 1 earns 3, less 4 one time in four."""
    config = {"outcome": -4, "chance": 0.25, "steps": 1}
    model = train(q_loop(PLANT, config, "qr_dqn", risk=risk, epsilon_final=1, schedule_steps=4_000))
    assert model.act(START) == action
    assert [model.with_risk(each).act(START) for each in ("mean", "cvar")] == [1, 0]


def test_the_exact_mean_prefers_the_short_route_and_cvar_the_safe_one():
    table = TabularMDP.of(gymnasium.make("rayirl/TwoRoutes-v0"))
    routes = [table.return_distributions(0.99, np.zeros(7, int))[0][action] for action in (0, 1)]
    exact = [Atoms(*map(torch.tensor, route)) for route in routes]
    for risk, route in {"mean": 0, "cvar": 1}.items():
        assert np.argmax([Risk.of(risk, None)(z) for z in exact]) == route


def test_a_cautious_flow_learns_a_rare_disaster():
    settings = {"hidden": (128, 128), "lr": 2e-3, "gamma": 0.9, "schedule_steps": 12_000}
    model = train(q_loop("rayirl/TwoRoutes-v0", risk="cvar", **settings))
    assert model.act(0) == 1 and model.returns(1, 0).cvar(0.1) < 0
