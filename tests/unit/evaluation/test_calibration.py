"""The check of a model's predictions against its episodes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import untrained

from rayirl.envs.episodes import Episode, Evaluator, episode_metrics
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.calibration import Calibration
from rayirl.evaluation.observed import empirical_cvar
from rayirl.returns.atoms import Atoms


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
    model.greedy_returns = lambda seen, masks=None: Atoms(values.expand(len(seen), -1), masses)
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
def test_a_wrong_model_is_noted_for_what_is_wrong(atoms, algorithm, errors):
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


def test_a_minatar_episode_repeats_from_its_seed():
    pytest.importorskip("minatar")
    evaluator = Evaluator(EnvSpec(id="MinAtar/Breakout-v1"), 1)

    def frames(after):
        for seed in range(30):
            evaluator.play(lambda _: [after], [0])
            yield evaluator.play(lambda _: [0], [seed])[0].last_obs

    np.testing.assert_equal(list(frames(after=1)), list(frames(after=2)))


@pytest.mark.parametrize(("prediction", "is_slow"), [(20, True), (300, False)])
def test_the_advice_on_a_long_horizon_depends_on_the_sign_of_the_error(prediction, is_slow):
    truncated = [Episode(0, 0, [1.0] * 500, False, env_rewards=[1.0] * 500)] * 50
    (note,) = Calibration.of(predicting([prediction], [1.0]), truncated).notes()
    assert "lower gamma" in note and "evaluation_updates" in note
    assert ("target_every" in note) == is_slow
