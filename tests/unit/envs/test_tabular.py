"""Exact values and return distributions of tabular envs, including rayirl's own."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP

OURS = [name for name in gymnasium.registry if name.startswith("rayirl/")]


def solve(env_id, gamma, **config):
    table = TabularMDP.of(gymnasium.make(env_id, **config))
    policy = table.q_values(gamma).argmax(1)
    return table, policy, table.return_distributions(gamma, policy)


@pytest.mark.parametrize("name", OURS)
def test_our_envs_keep_gymnasiums_contract_and_their_tables(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)
    if isinstance(gymnasium.make(name).observation_space, spaces.Discrete):
        assert np.allclose(TabularMDP.of(gymnasium.make(name)).probability.sum(-1), 1)


def test_exact_distributions_of_the_small_mdps():
    _, _, z = solve("rayirl/Modes-v0", 0.9, reward_scale=-100)
    assert np.allclose(z[0][2], [[-900, -500, -100], [1 / 3] * 3])
    assert np.allclose(z[0][3], [[-500, -100], [0.2, 0.8]])
    _, _, z = solve("rayirl/TwoSteps-v0", 0.9)
    assert [each.values.tolist() for each in z[0]] == [[1.9], [5.5]]


def test_shaped_lake_rewards_by_hand():
    table, policy, _ = solve("rayirl/ShapedLake-v0", 0, is_slippery=False, one_step=True)
    assert table.q_values(0.9)[4].tolist() == [1 / 4, 1 / 2, 0, 1 / 4]
    assert len(table.reachable()) == 7
    assert policy[7] == 2


def test_frozen_lake_against_its_known_value_and_against_play():
    table, policy, z = solve("FrozenLake-v1", 0.99)
    assert table.start_value(0.99, policy) == pytest.approx(0.5420, abs=1e-4)
    assert sorted(table.reachable()) == [0, 1, 2, 3, 4, 6, 8, 9, 10, 13, 14]
    means = [[each.values @ each.masses for each in row] for row in z]
    assert np.allclose(means, table.q_values(0.99), atol=1e-5)

    evaluator = Evaluator(EnvSpec(id="FrozenLake-v1", config={"max_episode_steps": 2000}), 8)
    played = np.sort(
        [e.discounted_return(0.99) for e in evaluator.play(lambda obs: policy[obs], range(2000))]
    )
    exact = z[0][policy[0]].quantiles((np.arange(2000) + 0.5) / 2000)
    assert np.abs(played - exact).mean() < 0.015


def test_cliff_has_one_return_from_the_start():
    _, _, z = solve("CliffWalking-v1", 0.9)
    assert z[36][0].values.tolist() == pytest.approx([-(1 - 0.9**13) / 0.1])


def test_only_returns_that_converge_are_solved():
    lake, two_steps = (
        TabularMDP.of(gymnasium.make(f"rayirl/{name}-v0")) for name in ("ShapedLake", "TwoSteps")
    )
    assert (lake.converges(0.999), lake.converges(1), two_steps.converges(1)) == (True, False, True)


def test_a_table_that_the_env_does_not_follow_is_not_used():
    assert (
        TabularMDP.of(gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs))
        is None
    )
    env = gymnasium.make("FrozenLake-v1")
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step((action + 2) % 4)
    assert TabularMDP.of(env) is None
    assert TabularMDP.of(gymnasium.make("CartPole-v1")) is None
