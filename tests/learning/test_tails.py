"""Rare outcomes are learnt or reported, and every trial checks its predictions."""

import math
from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from commands import in_process
from hypothesis import given
from hypothesis import strategies as st
from test_agent import Loop

import rayirl
from rayirl.agents.model import ReturnModel
from rayirl.agents.network import QNetwork
from rayirl.agents.params import HEAD_PARAMS
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.calibration import Calibration
from rayirl.nn.weights import weights_of
from rayirl.returns.atoms import Atoms
from rayirl.returns.risk import empirical_cvar

PLANT, START = "rayirl/Plant-v0", [0, 0.5, 0.5]


@cache
def trained(algorithm, outcome=-100, chance=0.01, steps=1, **params):
    config = {"outcome": outcome, "chance": chance, "steps": steps}
    loop = Loop(PLANT, config, algorithm=algorithm, schedule_steps=12_000, **params)
    return loop.train(), loop.agent


@pytest.mark.parametrize(("outcome", "layers"), [(-100, 1), (100, 1), (-100, 2)])
def test_the_flow_learns_a_rare_outcome_in_either_tail(outcome, layers):
    """Two layers take the torch code, and one the compiled kernels."""
    model, agent = trained("flow_dqn", outcome, layers=layers, epsilon_final=1)
    starts = np.random.default_rng(0).random((200, 3)) * [0, 1, 1]
    z = model.returns_batch(starts, [1] * 200)
    below = z.cdf(outcome / 2).mean().item()
    assert (below if outcome < 0 else 1 - below) == pytest.approx(0.01, abs=0.004)
    assert z.icdf(0.002 if outcome < 0 else 0.998).mean().item() == pytest.approx(outcome, rel=0.25)
    assert z.mean.mean().item() == pytest.approx(2, abs=0.4)
    assert agent.notes() == []


@pytest.mark.parametrize(
    ("algorithm", "outcome", "word"), [("qr_dqn", -100, "losses"), ("iqn", 100, "gains")]
)
def test_a_head_that_misses_a_rare_outcome_says_so(algorithm, outcome, word):
    _, agent = trained(algorithm, outcome, chance=0.003, epsilon_final=1)
    (note,) = agent.notes()
    assert f"rare, large {word}" in note and "use flow_dqn" in note


def test_c51_says_when_its_range_leaves_out_a_rare_outcome():
    _, agent = trained("c51", chance=0.003, epsilon_final=1, v_min=-5, v_max=5)
    assert any("rare, large losses" in note and "v_min" in note for note in agent.notes())


def untrained(algorithm="flow_dqn", actions=range(2), **params):
    params, encoding = HEAD_PARAMS[algorithm](**params), Encoding.of(gymnasium.spaces.Discrete(3))
    network = QNetwork(encoding, len(actions), params)
    network.unit.fill_(20)
    return ReturnModel(params, encoding, actions, weights_of(network))


@pytest.mark.parametrize("algorithm", HEAD_PARAMS)
def test_a_batch_of_returns_holds_each_ones(algorithm):
    model, states, actions = untrained(algorithm, range(-1, 1)), [2, 0, 1], np.array([0, -1, 0])
    each = [model.returns(*pair).cvar(0.3) for pair in zip(states, actions, strict=True)]
    torch.testing.assert_close(model.returns_batch(states, actions).cvar(0.3), torch.stack(each))
    every = torch.stack([model.returns(state).mean for state in states])
    torch.testing.assert_close(model.returns_batch(np.array(states)).mean, every)
    for bad, message in [
        (([],), "no observations"),
        ((states, [0]), "one action for each of the 3"),
        ((states, 0), "one action for each"),
        ((states, [0, 0, 1]), "action is 1, outside its space of -1 to 0"),
    ]:
        with pytest.raises(rayirl.InputError, match=message):
            model.returns_batch(*bad)


def test_the_empirical_cvar_by_hand():
    returns = np.array([4.0, -10, 2, 0])
    found = [empirical_cvar(returns, level) for level in (0.01, 0.25, 0.375, 1)]
    assert found == pytest.approx([-10, -10, -10 / 1.5, -1])


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=30), st.floats(0.001, 1))
def test_the_empirical_cvar_is_that_of_the_atoms(returns, level):
    exact = Atoms(torch.tensor(sorted(returns), dtype=torch.float64)).cvar(level)
    assert empirical_cvar(np.array(returns), level) == pytest.approx(exact.item(), abs=1e-6)


def predicting(values, masses, algorithm="flow_dqn", **params):
    model = untrained(algorithm, **params)
    values, masses = torch.tensor(values, dtype=torch.float32), torch.tensor(masses)
    model.greedy_returns = lambda seen: Atoms(values.expand(len(seen), -1), masses)
    return model


def episodes(returns, terminated=True):
    return [Episode(0, 0, [x], terminated, env_rewards=[x]) for x in returns]


def draws(rng, count, chance):
    return episodes(np.where(rng.random(count) < chance, -85.0, 15.0))


@pytest.mark.parametrize("count", [10, 100, 2000])
@pytest.mark.parametrize("algorithm", ["flow_dqn", "dqn"])
def test_a_correct_model_is_seldom_blamed(count, algorithm):
    atoms = ([-85, 15], [0.05, 0.95]) if algorithm == "flow_dqn" else ([10], [1.0])
    model, rng = predicting(*atoms, algorithm), np.random.default_rng(0)
    assert (
        sum(bool(Calibration.of(model, draws(rng, count, 0.05)).errors()) for _ in range(25)) <= 1
    )


@pytest.mark.parametrize(
    ("atoms", "algorithm", "errors"),
    [
        (([8, 15], [0.05, 0.95]), "flow_dqn", {"mean": "too high", "CVaR": "too high"}),
        (([-85, 15], [0.2, 0.8]), "flow_dqn", {"mean": "too low", "CVaR": "too low"}),
        (([10], [1.0]), "qr_dqn", {"CVaR": "too high"}),
        (([15], [1.0]), "dqn", {"mean": "too high"}),
    ],
)
def test_a_wrong_model_is_blamed_for_what_is_wrong(atoms, algorithm, errors):
    found = Calibration.of(
        predicting(*atoms, algorithm), draws(np.random.default_rng(0), 2000, 0.05)
    )
    assert found.errors() == errors
    assert "train for longer" in found.notes()[0]


@pytest.mark.parametrize(("prediction", "is_noted"), [(98, False), (103, False), (31, True)])
def test_a_deterministic_env_tolerates_a_small_error(prediction, is_noted):
    notes = Calibration.of(
        predicting([prediction], [1.0], n_step=3), episodes([100.0] * 50)
    ).notes()
    assert [("set n_step to 1" in note) for note in notes] == [True] * is_noted


@pytest.mark.parametrize(("level", "needed"), [(0.1, 200), (0.01, 2000)])
def test_a_cautious_model_asks_for_enough_episodes(level, needed):
    model = predicting([5], [1.0], risk="cvar", risk_level=level)
    (note,) = Calibration.of(model, episodes([5.0] * 100)).notes()
    assert "too few episodes" in note and f"evaluation.episodes to {needed} " in note
    assert Calibration.of(model, episodes([5.0] * needed)).notes() == []


def test_dqn_says_that_it_predicts_no_tail_where_there_is_one():
    model = predicting([10], [1.0], "dqn")
    (note,) = Calibration.of(model, episodes([-85.0] * 5 + [15.0] * 95)).notes()
    assert "no tail" in note
    assert Calibration.of(model, episodes([9.0, 11.0] * 50)).notes() == []


def test_the_metrics_by_hand():
    model = predicting([-85, 15], [0.05, 0.95])
    metrics = Calibration.of(model, episodes([-85.0] * 2 + [15.0] * 98)).metrics()
    assert metrics == pytest.approx(
        {
            "eval/discounted_return": 13,
            "eval/predicted_return": 10,
            "eval/cvar": -5,
            "eval/predicted_cvar": -35,
            "eval/cvar_level": 0.1,
            "eval/calibration_error": 3,
        }
    )


def test_a_time_limit_is_completed_by_the_whole_predicted_distribution():
    model = predicting([-85, 15], [0.1, 0.9], gamma=0.9)
    found = Calibration.of(model, episodes([1.0] * 10, terminated=False))
    assert found.metrics()["eval/cvar"] == pytest.approx(1 - 0.9 * 85)
    assert "mostly the model's own predictions" in found.notes()[-1]


@pytest.mark.parametrize(
    ("config", "share"),
    [
        ({"max_episode_steps": 3}, 1),
        ({"ends_at": 3}, 0),
        ({"ends_at": 3, "max_episode_steps": 3}, 0),
    ],
)
def test_the_cut_share_counts_the_envs_own_time_limit(config, share):
    evaluator = Evaluator(EnvSpec(id="sample_envs:Counter", config=config), 2)
    played = evaluator.play(
        lambda seen: [evaluator.envs[0].action_space.start] * len(seen), range(4)
    )
    assert (episode_metrics(played)["eval/cut_share"], evaluator.notes(played)) == (share, [])


def test_evaluate_gives_the_real_and_the_predicted_cvar(tmp_path):
    """Action 1 earns 3 + N(0, 0.5), less 100 once in a hundred."""
    trained("flow_dqn", -100, layers=1, epsilon_final=1)[0].save(tmp_path)
    found = in_process("evaluate", tmp_path, "--episodes=10000", "--json").json
    assert (found["cvar_level"], found["notes"]) == (0.1, [])
    assert [found["cvar"], found["predicted_cvar"]] == pytest.approx([-7.8, -7.8], abs=4)
    safe = in_process("evaluate", tmp_path, "--risk=cvar", "--risk-level=0.05", "--episodes=300")
    assert "predicted cvar" in safe.stdout and "Raise --episodes to 400" in safe.stderr
    other = in_process("evaluate", tmp_path, "--set=env_config.chance=0.3", "--json").json
    assert math.isclose(other["cvar"], -68.5, abs_tol=1) and "this is another" in other["notes"][0]


def test_a_sweep_shows_a_missed_tail_everywhere(without_tune, home, tmp_path):
    (tmp_path / "plant.yaml").write_text(
        f"env: {PLANT}\nenv_config: {{steps: 1, chance: 0.05}}\nalgorithm: qr_dqn\n"
        "params: {quantiles: 2, hidden: [16], warmup_steps: 200, lr: 3e-3}\n"
        "stop: {env_steps: 3000}\nevaluation: {episodes: 1000}\n"
    )
    run = in_process("run", tmp_path / "plant.yaml")
    assert "eval/predicted_cvar" in run.stdout and "CVaR is too high" in run.stderr
    report = in_process("report", "plant", "--out", tmp_path)
    assert "predicted CVaR" in report.stdout and "CVaR is too high" in report.stderr
    page = (tmp_path / "report.html").read_text()
    assert "predicted CVaR" in page and "CVaR is too high" in page
    (group,) = in_process("report", "plant", "--out", tmp_path, "--json").json["groups"]
    assert group["cvar"] < -30 and group["predicted_cvar"] > 0
