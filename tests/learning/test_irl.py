"""Each objective teaches what its expert does."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from imitation import cloning, lock_loop, maxent, metrics_of
from loops import DEVICES, LAKE, POLE, demonstrate, irl_loop, learner_of, train

import rayirl
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions


@pytest.mark.parametrize("device", DEVICES)
def test_frozen_lakes_reward_is_recovered(device):
    loop = irl_loop(LAKE, device=device, schedule_steps=8000, lr=3e-3, reward_lr=3e-3)
    model = train(loop)
    metrics = metrics_of(LAKE, loop.params)
    found = metrics.of_reward(model.reward)
    assert found["irl/replanned_return"] == pytest.approx(1)
    assert found["irl/rank"] > 0.5
    assert model.reward(14, 2, 15, True) > 0 > model.reward(4, 2, 5, True)
    policy = model.network.greedy(metrics.benchmark.state_obs)
    assert metrics.benchmark.score(policy) == pytest.approx(1)


@pytest.mark.parametrize("weight", [0, 0.1])
def test_only_the_margin_tells_twin_actions_apart(weight):
    loop = irl_loop(EnvSpec(id="rayirl/TwinActions-v0"), schedule_steps=4096, margin_weight=weight)
    other, experts = train(loop).returns(0).mean.tolist()
    assert (experts - other > 0.08) == (weight > 0)


@pytest.mark.parametrize("endless", [False, True], ids=["expert ends", "expert survives"])
@pytest.mark.parametrize("algorithm", ["dist_irl", "gail", "airl", "gcl", "wail"])
def test_the_reward_alone_teaches_the_experts_actions(algorithm, endless):
    no_margin = {"margin_weight": 0} if algorithm == "dist_irl" else {}
    fast = {"schedule_steps": 1536, "lr": 3e-3, "reward_lr": 5e-3}
    model = train(lock_loop(algorithm, endless, **fast, **no_margin))
    assert model.act_batch([0, 1, 2]) == [0, 1, 2]
    assert model.reward(2, 2, 0 if endless else 4, not endless) > model.reward(2, 0, 3, True)


def test_the_printed_loss_enlarges_the_experts_bellman_error_alone():
    """It has no sign, so it cannot be asked to raise the expert's reward."""
    learner = learner_of(lock_loop("dist_irl", objective="printed", head="dqn"))
    learner.network.forward = lambda inputs: torch.zeros(len(inputs), 3, 1)
    start, not_terminal = torch.zeros(4, 1), torch.zeros(4, dtype=torch.bool)
    next_obs = torch.tensor([[1.0], [1], [2], [2]])
    steps = Transitions(start, torch.tensor([0, 0, 1, 1]), next_obs, not_terminal)
    for _ in range(300):
        learner.rewards.optimizer.minimize(learner.rewards.loss(steps), lr=0.003)
    agent, _, expert, _ = learner.rewards(steps).abs().tolist()
    assert agent < 0.2 < 0.8 < expert


def test_the_margin_alone_teaches_the_experts_actions():
    settings = {"reward_lr": 1e-9, "margin": 0.1, "margin_weight": 1, "margin_pause": (0, 0)}
    loop = lock_loop("dist_irl", schedule_steps=1024, lr=3e-3, **settings)
    assert train(loop).act_batch([0, 1, 2]) == [0, 1, 2]


def test_maxent_recovers_frozen_lakes_reward():
    learner, known = maxent(LAKE, gamma=0.9)
    for _ in range(60):
        learner.update(lr=0.03)
    policy, reward = learner.export()
    assert known.of_reward(reward)["irl/replanned_return"] == pytest.approx(1)
    assert known.benchmark.score(policy.greedy(known.benchmark.state_obs)) == pytest.approx(1)


def test_cloning_learns_discrete_and_continuous_actions():
    obs, unseen = np.linspace(-1, 1, 40, dtype=np.float32)[:, None], np.float32([[-0.5], [0.5]])
    for action, space, expected in [
        ((obs[:, 0] > 0).astype(int), spaces.Discrete(2), [0, 1]),
        (3 + 2 * obs, spaces.Box(-9, 9, (1,)), [2, 4]),
    ]:
        learner = cloning(obs, action, space, hidden=(16,))
        for _ in range(200):
            learner.update(lr=0.005)
        assert learner.network.greedy(unseen).ravel() == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("algorithm", ["gail", "gcl", "wail"])
def test_an_expert_that_falls_at_once_is_not_outlived(algorithm, tmp_path):
    demos, settings = demonstrate(POLE, 20), {"hidden": (32, 32), "warmup_steps": 500}
    model = train(irl_loop(POLE, algorithm, demos, gamma=0.99, schedule_steps=5000, **settings))
    played = Evaluator(POLE, 10).play(model.act_batch, range(100, 110))
    assert np.mean([len(each.rewards) for each in played]) < 1.3 * demos.lengths.mean()

    model.save(tmp_path)
    step = (played[0].first_obs, 1, played[0].last_obs, True)
    assert rayirl.load(tmp_path).reward(*step) == model.reward(*step)
    assert model.reward.baseline != 0


@pytest.mark.parametrize("algorithm", ["gail", "gcl"])
def test_a_centred_reward_does_not_favour_ending_early(algorithm):
    fast = {"schedule_steps": 1536, "lr": 3e-3, "reward_lr": 5e-3}
    model = train(lock_loop(algorithm, endless=True, gamma=0.99, **fast))
    assert model.act_batch([0, 1, 2]) == [0, 1, 2]
