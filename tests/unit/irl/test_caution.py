"""Estimating a demonstrator's CVaR level, and the parts that `dominance` adds."""

import numpy as np
import pytest
import torch
from choices import BETS, ODDS, PRIZES, STATIONS, attendant, cvars, gambler
from loops import LAKE, POLE, demonstrate, irl_loop, learner_of
from scipy.special import softmax

from rayirl.envs.randomness import has_random_steps
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.irl.losses import Pair, dominance_loss
from rayirl.irl.risk_level import ABSORBED, UNEXPLAINED, fit_risk_level
from rayirl.irl.windows import windows
from rayirl.returns.atoms import Atoms
from rayirl.returns.planning import CVaRPlanner


def fit(policy, seed=0, is_known=True, odds=ODDS):
    counts = np.random.default_rng(seed).multinomial(70, policy)
    z = Atoms(torch.tensor(PRIZES).float(), torch.tensor(odds).float())
    return fit_risk_level(lambda level: z, counts, counts >= 0, is_known, 40)


@pytest.mark.parametrize("level", [0.21, 0.5, 1])
@pytest.mark.parametrize("noise", ["softmax", "epsilon"])
def test_the_level_is_found_and_its_interval_holds_it(level, noise):
    values = cvars(level)
    greedy = values == values.max(1, keepdims=True)
    policy = softmax(values / 0.15, axis=1)
    policy = policy if noise == "softmax" else 0.1 + 0.8 * greedy / greedy.sum(1, keepdims=True)
    fits = [fit(policy, seed) for seed in range(5)]
    # Greedy choices stay the same over a range of levels, so they fix only an interval.
    assert noise == "epsilon" or max(abs(each.level - level) for each in fits) <= 0.1
    assert sum(each.low <= level <= each.high for each in fits) >= 4


def test_a_greedy_risk_neutral_demonstrator_is_not_called_cautious():
    lake = EnvSpec(id="FrozenLake-v1")
    fit = learner_of(irl_loop(lake, demos=demonstrate(lake, 50), objective="known")).estimate()
    assert fit.level == fit.high == 1


def test_a_harsher_reward_does_not_pass_for_caution():
    policy = softmax(cvars(1, np.array([-4, 0, 0.4, 0.6])) / 0.3, axis=1)
    assert fit(policy).high < 0.8
    assert fit(policy, is_known=False).high == 1


def test_choices_that_say_nothing_get_a_note():
    assert fit(np.full((30, 2), 0.5)).notes(True, False) == [UNEXPLAINED]
    one_choice = np.tile([[0.2, 0, 0, 0.8], [0, 1, 0, 0]], (30, 1, 1))
    found = fit(np.tile([0.1, 0.9], (30, 1)), is_known=False, odds=one_choice)
    assert "cannot tell caution from a harsher reward" in found.notes(False, False)[0]
    clear = fit(softmax(cvars(0.5) / 0.15, axis=1), is_known=False)
    assert (clear.notes(False, False), clear.notes(False, True)) == ([], [ABSORBED])


def test_the_planner_takes_the_safe_route_only_when_cautious():
    table = TabularMDP.of(EnvSpec(id="rayirl/TwoRoutes-v0").make())
    planner, reward = CVaRPlanner(table, 1), torch.tensor(table.reward).float()
    assert planner.solve(reward, 1).cvar(1)[0].tolist() == pytest.approx([14, 12], abs=0.01)
    cautious = planner.solve(reward, 0.1).cvar(0.1)
    assert [cautious[0, 1], cautious[1, 0]] == pytest.approx([12, -20], abs=0.01)


def test_the_planner_agrees_with_the_exact_distributions():
    table = TabularMDP.of(EnvSpec(id="FrozenLake-v1").make())
    z = CVaRPlanner(table, 0.9).solve(torch.tensor(table.reward).float(), 0.8).cvar(0.8)
    exact = table.return_distributions(0.9, z.argmax(1).numpy())
    np.testing.assert_allclose(z, [[x.cvar(0.8) for x in row] for row in exact], atol=0.01)


def test_only_random_outcomes_make_an_env_random():
    random = [
        BETS,
        BETS.with_config({"table": False}),
        STATIONS,
        EnvSpec(id="choices:OwnGenerator"),
    ]
    assert all(has_random_steps(each.make()) for each in random)
    assert not any(has_random_steps(x.make()) for x in (LAKE, POLE, EnvSpec(id="Taxi-v3")))


def test_dominance_is_violated_by_a_lower_tail_that_the_mean_hides():
    r = Pair(torch.zeros(2), torch.zeros(2))
    agent, risky, safe = torch.tensor([[0.0, 0.0], [1.0, -0.4], [0.3, 0.3]])
    assert dominance_loss(Pair(agent, risky), r, margin=0) == pytest.approx(0.2)
    assert dominance_loss(Pair(agent, safe), r, margin=0) == 0


def test_a_window_ends_with_its_episode():
    index, discounts = windows(torch.tensor([0, 3]), torch.tensor([1, 2, -1, 4, -1]), 0.5)
    assert index.tolist() == [[0, 1, 2, 2], [3, 4, 4, 4]]
    assert discounts.tolist() == [[1, 0.5, 0.25, 0], [1, 0.5, 0, 0]]


@pytest.mark.parametrize(
    ("env", "params"),
    [
        (BETS, {"risk_level": "fit"}),
        (BETS.with_config({"table": False}), {"objective": "known"}),
        (STATIONS, {"objective": "dominance"}),
        (STATIONS, {"reward_hidden": []}),
    ],
)
def test_a_checkpoint_continues_exactly(env, params):
    demos = attendant() if env == STATIONS else gambler(0.5, episodes=200)
    first, second = (irl_loop(env, demos=demos, **params) for _ in range(2))
    second.restore(first.run(256).state())
    np.testing.assert_equal(first.run(512).status.weights, second.run(512).status.weights)


@pytest.mark.parametrize("env", [LAKE, POLE])
def test_a_linear_rewards_checkpoint_from_sampled_outcomes_continues(env):
    older = irl_loop(env, reward_hidden=[], expected_outcomes=False).run(256)
    (loop := irl_loop(env, reward_hidden=[])).restore(older.state())
    assert loop.run(512).policy().reward.from_expected_outcomes
