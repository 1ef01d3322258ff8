"""Off-policy evaluation against exact values, and its warnings."""

import numpy as np
import pytest
import torch
from logs import SLIPPERY, Rule, always, by_table, write_log
from loops import POLE, SEED, learner_of, q_loop

from rayirl.agents.conservative import CQL_WEIGHT, MARGIN, MARGIN_WEIGHT, cql_penalty
from rayirl.data.demos.source import DatasetSource
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.logged import evaluate_on_log
from rayirl.evaluation.occupancy import Occupancy
from rayirl.evaluation.off_policy import PAST_THE_END, UNCOVERED, UNFITTED

PENDULUM = EnvSpec(id="Pendulum-v1")


def estimate(policy, path, updates=20, gamma=None):
    return evaluate_on_log(policy, DatasetSource.of(path), gamma, updates, SEED)


def test_the_occupancy_and_the_correction_worked_by_hand():
    """Cell 0 leads to itself, or to cell 1, from which the policy takes an unlogged action."""
    logged, queries = np.array([[0.0], [0], [1]]), np.array([[0.0], [1], [2], [0]])
    occupancy = Occupancy(logged, queries, np.full(3, 0.5), exact=True)
    assert occupancy.weight == pytest.approx([2 / 3, 2 / 3, 1 / 3], rel=1e-3)
    assert occupancy.lost == pytest.approx(1 / 6, rel=1e-3)
    values, _ = occupancy.corrected(np.array([10.0]), np.array([1.0, 2, 6]))
    assert values == pytest.approx([14], rel=1e-3)


def test_a_tabular_interval_holds_the_truth_even_with_an_untrained_critic(tmp_path):
    table = find_mdp(SLIPPERY.make())[0]
    best, misses = table.q_values(0.9).argmax(1), []
    truth, policy = table.start_value(0.9, best), by_table(SLIPPERY, best)
    for seed in range(8):
        found = estimate(
            policy, write_log(policy, 800, tmp_path / "log.parquet", seed, epsilon=0.5)
        )
        low, high = found.evaluation.interval
        assert found.evaluation.coverage > 0.98 and high - low < truth and found.notes == [UNFITTED]
        misses.append((found.evaluation.value - truth) / found.evaluation.standard_error)
    assert 0.3 < np.sqrt(np.mean(np.square(misses))) < 1.7


def leaning(obs):
    return (obs[:, 2] + obs[:, 3] > 0).astype(int)


@pytest.mark.parametrize(
    ("logger", "noise", "other"),
    [
        (always(SLIPPERY, 1), {}, always(SLIPPERY, 2)),
        (always(POLE, 0), {}, always(POLE, 1)),
        (Rule(POLE, leaning), {}, Rule(POLE, lambda obs: 1 - leaning(obs))),
        (always(PENDULUM, [0.0]), {"std": 0.1}, always(PENDULUM, [1.5])),
        (Rule(PENDULUM, lambda obs: 2 * np.sign(obs[:, 2:])), {}, always(PENDULUM, [0.0])),
    ],
)
def test_only_a_policy_that_the_log_does_not_cover_gets_the_warning(logger, noise, other, tmp_path):
    path = write_log(
        logger, 200 if logger.env == SLIPPERY else 30, tmp_path / "log.parquet", **noise
    )
    own, uncovered = estimate(logger, path), estimate(other, path)
    assert UNCOVERED in uncovered.notes and UNCOVERED not in own.notes
    assert np.ptp(uncovered.evaluation.interval) > np.ptp(uncovered.evaluation.returns_to_go)


def test_a_value_that_looks_past_the_time_limit_says_so(tmp_path):
    path = write_log(policy := always(PENDULUM, [0.0]), 5, tmp_path / "log.csv", epsilon=1)
    assert PAST_THE_END in estimate(policy, path, gamma=0.99).notes
    assert PAST_THE_END not in estimate(policy, path, gamma=0.9).notes


def test_the_penalty_worked_by_hand():
    network = learner_of(q_loop("CartPole-v1", algorithm="qr_dqn")).network
    outputs, action = torch.tensor([[[1.0], [3.0]]] * 3), torch.tensor([1, 0, 0])
    mask = torch.tensor([[True, True], [True, True], [True, False]])
    expected = [0, 10 * CQL_WEIGHT, 10 * CQL_WEIGHT + MARGIN_WEIGHT * (2 + MARGIN)]
    assert cql_penalty(network, action, mask, 5, outputs).tolist() == pytest.approx(
        expected, abs=1e-6
    )
