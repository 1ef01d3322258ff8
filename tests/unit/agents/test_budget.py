"""The CVaR of a whole episode: exact solutions, and a model that acts on its remaining budget."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from loops import q_loop, train

import rayirl
from rayirl.agents.budget import remaining_budget
from rayirl.core.catalogue import ALGORITHMS
from rayirl.envs import episode_risk
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import ExactReturn, TabularMDP
from rayirl.errors import InputError
from rayirl.io import storage
from rayirl.returns.atoms import Atoms

COIN = EnvSpec(id="rayirl/CoinThenGamble-v0")
RISK = {"risk": "episode_cvar", "risk_level": 0.75}


def test_shortfall_and_budget_by_hand():
    z = Atoms(torch.tensor([0.0, 10.0]))
    assert [z.shortfall(torch.tensor(b)).item() for b in (-1.0, 4.0, 12.0)] == [0, 2, 7]
    assert remaining_budget(10, earned=1 + 0.5 * 2, discount=0.25) == ((10 - 1) / 0.5 - 2) / 0.5
    assert ExactReturn(np.array([0, 4, 10]), np.array([0.25, 0.25, 0.5])).cvar(0.75) == 14 / 3


def test_only_memory_reaches_the_optimum_of_the_two_step_mdp():
    table = TabularMDP.of(COIN.make())
    budgets = episode_risk.budget_grid(table, 1)
    assert episode_risk.optimal_cvar(table, 1, 0.75, budgets) == pytest.approx(8)
    policies = {22 / 3: budgets * 0, 20 / 3: budgets * 0 + 1, 8: budgets > 5}
    for cvar, actions in policies.items():
        policy = np.tile(actions.astype(int), (3, 1))
        z = episode_risk.episode_return(table, 1, policy, budgets, initial=14)
        assert z.cvar(0.75) == pytest.approx(cvar)


@pytest.mark.parametrize("seed", range(5))
def test_the_exact_solutions_agree_with_value_iteration_on_random_mdps(seed):
    rng, shape = np.random.default_rng(seed), (4, 2, 3)
    outcomes = rng.integers(4, size=shape), rng.normal(size=shape), rng.random(shape) < 0.3
    table = TabularMDP(rng.dirichlet([1] * 3, shape[:2]), *outcomes, start=rng.dirichlet([1] * 4))
    budgets, greedy = episode_risk.budget_grid(table, 0.8), table.q_values(0.8).argmax(1)
    z = episode_risk.episode_return(table, 0.8, greedy[:, None].repeat(len(budgets), 1), budgets, 0)
    best = table.start_value(0.8)
    assert z.cvar(1) == pytest.approx(best, abs=1e-3)
    assert episode_risk.optimal_cvar(table, 0.8, 1, budgets) == pytest.approx(best, abs=0.01)
    assert z.cvar(0.2) - 0.01 <= episode_risk.optimal_cvar(table, 0.8, 0.2, budgets) < best


def test_tables_that_would_take_long_are_not_solved():
    lake, cliff = (
        TabularMDP.of(EnvSpec(id=x).make()) for x in ("FrozenLake-v1", "CliffWalkingSlippery-v1")
    )
    assert episode_risk.is_small(lake, 0.99) and not episode_risk.is_small(cliff, 0.99)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    loop = q_loop(COIN.id, gamma=0.9, schedule_steps=600, **RISK)
    train(loop).save(folder := tmp_path_factory.mktemp("model") / "coin")
    return rayirl.load(folder)


def test_act_alone_explains_the_way_out(model):
    with pytest.raises(InputError, match=r"start_episode\(\)"):
        model.act(0)
    actor = model.start_episode()
    with pytest.raises(InputError, match="no reward comes before"):
        actor.act(0, reward=1)
    actor.act(0)
    with pytest.raises(InputError, match="give the last step's reward"):
        actor.act(1)
    assert actor.act(1, reward=10) in (0, 1) and actor.rewards == [10]


def test_an_actor_repeats_the_evaluators_episodes(model):
    for episode in Evaluator(COIN, 4).roll_out(model.act_in, range(8), traced=True):
        actor, rewards = model.start_episode(), [None, *episode.rewards]
        for (obs, action), reward in zip(episode.trace, rewards, strict=False):
            assert actor.act(obs, reward=reward) == action
        taken = model.returns_at(episode, 1).mean[episode.trace[1][1]]
        assert model.returns_along(episode, [0, 1]).mean[1].item() == pytest.approx(
            taken.item(), abs=1e-4
        )


def test_its_level_can_change_and_its_measure_cannot(model):
    budgets = [model.with_risk("episode_cvar", x).network.initial_budget for x in (0.05, 1)]
    assert budgets[0] < budgets[1]
    with pytest.raises(InputError, match="cannot change"):
        model.with_risk("mean")


def test_an_illegal_first_action_does_not_set_the_budget(model):
    network, shortfalls = deepcopy(model.network), []
    for mask in ([1, 0], [0, 1], [1, 1]):
        network.fit_shortfalls(torch.tensor([[1.0, *mask]]))
        shortfalls.append(network.shortfalls.clone())
    assert not shortfalls[0].equal(shortfalls[1])
    assert shortfalls[2].equal(shortfalls[0].minimum(shortfalls[1]))


def test_a_model_without_memory_starts_episodes_too():
    model = train(q_loop(COIN.id), 10)
    assert model.start_episode().act(1, reward=3) == model.act(1)


def test_a_checkpoint_continues_exactly(tmp_path):
    first, second = (q_loop("CartPole-v1", exploration="curiosity", **RISK) for _ in range(2))
    storage.write_checkpoint(tmp_path / "state", first.run(500).state())
    second.restore(storage.read_checkpoint(tmp_path / "state"))
    np.testing.assert_equal(first.run(900).status.weights, second.run(900).status.weights)


@pytest.mark.parametrize(
    ("algorithm", "params", "message"),
    [
        ("dqn", {}, "only a mean"),
        ("flow_sac", {}, "needs a Q-learner"),
        ("dist_irl", {}, "needs a Q-learner"),
        ("flow_dqn", {"n_step": 3}, "another budget"),
        ("flow_dqn", {"exploration": "thompson"}, "epsilon or curiosity"),
    ],
)
def test_what_cannot_have_memory_is_refused(algorithm, params, message):
    with pytest.raises(InputError, match=message):
        ALGORITHMS[algorithm].params.parse(RISK | params)
