"""A policy with memory, a demonstrator's caution and priorities, and rewards without actions."""

from dataclasses import replace

import numpy as np
import pytest
from choices import BETS, PRIZES, STATIONS, attendant, demonstrations, gambler
from imitation import metrics_of
from loops import LAKE, SEED, demonstrate, irl_loop, learner_of, q_loop, train

from rayirl.envs.learnt_reward import POOR_FIT
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.exact import ExactRisk, ExactSolution


@pytest.mark.parametrize("algorithm", ["flow_dqn", "qr_dqn"])
def test_episode_cvar_gambles_only_after_a_loss(algorithm):
    coin, risk = (
        EnvSpec(id="rayirl/CoinThenGamble-v0"),
        {"risk": "episode_cvar", "risk_level": 0.75},
    )
    model = train(q_loop(coin.id, algorithm=algorithm, gamma=1, schedule_steps=8000, **risk))
    for first_reward, gambles in [(0, 1), (10, 0)]:
        (actor := model.start_episode()).act(0)
        assert actor.act(1, reward=first_reward) == gambles
    exact = ExactRisk(ExactSolution.of(coin, 1), 0.75).metrics(model)
    assert exact["truth/cvar"] == pytest.approx(exact["truth/optimal_cvar"]) == 8


def test_the_level_is_fitted_to_the_networks_own_distributions():
    settings = {"objective": "known", "schedule_steps": 12_000, "lr": 3e-3}
    loop = irl_loop(BETS.with_config({"table": False}), demos=gambler(0.4, SEED), **settings)
    assert train(loop).cvar_level == pytest.approx(0.4, abs=0.11)
    fit = learner_of(loop).estimate()
    assert fit.low - 0.02 < 0.4 < fit.high + 0.02


def test_a_reward_and_a_level_are_learnt_together():
    settings = {"risk_level": "fit", "schedule_steps": 6000, "reward_lr": 3e-3}
    model = train(irl_loop(BETS, demos=gambler(0.5, SEED), **settings))
    prizes = [model.reward(0, 0, outcome, True) for outcome in range(30, 34)]
    assert model.cvar_level == pytest.approx(0.5, abs=0.11)
    assert np.corrcoef(prizes[:3], PRIZES[:3])[0, 1] > 0.97  # The best prize is seldom in the tail.


def test_a_linear_reward_finds_the_priorities_and_ignores_what_no_action_changes():
    settings = {"reward_hidden": [], "schedule_steps": 10_000, "reward_lr": 3e-3}
    reward = train(irl_loop(STATIONS, demos=attendant(), **settings)).reward
    weights = reward.weights
    fuel, water, weather = weights["0.weight"][0, :3] * weights["gain"]
    assert fuel > water > 0 and abs(weather) < 0.15 * fuel and not reward.notes()


def test_choices_that_no_linear_reward_explains_get_a_note():
    demos = demonstrations(STATIONS, lambda obs: int(obs["weather"] * 6) % 2, 40)
    loop = irl_loop(STATIONS, demos=demos, reward_hidden=[], schedule_steps=4000)
    assert train(loop).reward.notes() == [POOR_FIT]


@pytest.mark.parametrize("objective", ["signed", "dominance"])
def test_states_alone_teach_frozen_lake(objective):
    demos = replace(demonstrate(LAKE), has_actions=False)
    settings = {"schedule_steps": 8000, "lr": 3e-3, "reward_lr": 3e-3, "objective": objective}
    loop = irl_loop(LAKE, demos=replace(demos, action=0 * demos.action), **settings)
    model, metrics = train(loop), metrics_of(LAKE, loop.params)
    policy = model.network.greedy(metrics.benchmark.state_obs)
    assert metrics.benchmark.score(policy) == pytest.approx(1)
