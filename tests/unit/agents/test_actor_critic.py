"""The actor-critic's densities, targets, scales, actions and checkpoints."""

import math

import numpy as np
import pytest
import torch
from box_envs import GLIDE, aim, box_loop
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from loops import DEVICES, learner_of, train
from players import player
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import rayirl
from rayirl.agents.actor_critic import Critic, squashed_log_prob
from rayirl.agents.fitted_evaluation import EvaluationBatch, fit_returns
from rayirl.agents.policies import SquashedGaussian
from rayirl.agents.replay import Batch, DemonstrationReplay
from rayirl.core.catalogue import ACTOR_CRITICS
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError
from rayirl.nn.devices import seeded
from rayirl.returns.families.scalar import ScalarFamily


@given(st.floats(-3, 3), st.floats(-4, 1), st.floats(-2, 2))
def test_the_squashed_density_is_torchs(mean, log_std, noise):
    mean, log_std, noise = torch.tensor([mean, log_std, noise], dtype=torch.float64).view(3, 1, 1)
    pre_tanh = mean + log_std.exp() * noise
    squashed = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    expected = squashed.log_prob(pre_tanh.tanh()).item()
    assert squashed_log_prob(pre_tanh, noise, log_std).item() == pytest.approx(expected, abs=1e-4)


def test_the_target_takes_the_lowest_critic_and_a_centred_entropy_bonus():
    updater = learner_of(box_loop(aim(), "sac", critics=2, target_entropy=-1)).updater
    with torch.no_grad():
        for critic, value in zip(updater.target.critics, (3, 2), strict=True):
            critic.head.linear.weight.zero_(), critic.head.linear.bias.fill_(value)
        last = updater.network.actor.layers[-1]
        last.weight.zero_(), last.bias.copy_(torch.tensor([0, -1]))  # log_std = -2.5
    batch = Batch(None, torch.ones(2), torch.tensor([0.5, 0]), torch.zeros(2, 2), None)
    log_pi = 2.5 - math.log(2 * math.pi) / 2
    expected = [1 + 0.5 * (2 - 0.01 * (log_pi - 1)), 1]
    assert updater._targets(batch, torch.zeros(2, 1), None).tolist() == pytest.approx(expected)


def test_fitted_evaluation_finds_a_fixed_point_from_wrong_values():
    """Two states lead to each other, with rewards 0.1 and 0.3."""
    with seeded(0):
        critic = Critic(2, (16,), torch.tensor([-4.0]))

    def sample(count, generator):
        state = torch.eye(2).repeat(count // 2, 1)
        reward = state @ torch.tensor([0.1, 0.3])
        return EvaluationBatch(state, reward, torch.full((count,), 0.5), 1 - state)

    fit_returns(critic, ScalarFamily(), sample, 3_000, 0.5, 2)
    assert critic(torch.eye(2)).ravel().tolist() == pytest.approx([1 / 3, 7 / 15], abs=0.01)


def test_random_actions_are_uniform_and_persist():
    network = player("sac", actions=spaces.Box(2, 6, (1,))).network
    policy, rng, obs = SquashedGaussian(500, 1), np.random.default_rng(0), np.zeros((500, 4), "f")
    actions = np.array([policy.acting(network, 1, rng)(obs, None)[:, 0] for _ in range(50)])
    assert np.quantile(actions, [0.1, 0.5, 0.9]) == pytest.approx([2.4, 4, 5.6], abs=0.12)
    expected = (0.75 + 15 / 16 + 63 / 64) / 4
    assert np.corrcoef(actions[:2])[0, 1] == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(
    "config",
    [
        {"shape": ()},
        {"shape": (2, 3), "low": -0.1, "high": 0.1, "dtype": "float64"},
        {"shape": (3,), "low": [5, -1e6, 0], "high": [5, 1e6, 1e-4]},
        {"low": 0, "high": 9, "dtype": "int32"},
    ],
)
def test_any_bounded_box_gets_actions_within_it(config, tmp_path):
    """The env asserts it, in training too."""
    train(box_loop(env := aim(**config)), 400).save(tmp_path)
    model, made = rayirl.load(tmp_path), env.make()
    action = model.act(obs := made.reset(seed=0)[0])
    assert made.action_space.contains(action)
    assert model.returns(obs).batch_shape == () and model.returns(obs).mean.isfinite()
    assert model.returns_batch([obs] * 3, [action] * 3).batch_shape == (3,)


def test_the_scale_of_the_reward_changes_only_the_units():
    small, large = (train(box_loop(aim(scale=scale)), 400) for scale in (2**-10, 2**20))
    obs = [0.3, 1]
    assert small.act(obs) == large.act(obs)
    assert small.returns(obs).mean * 2**30 == large.returns(obs).mean


def test_a_late_large_return_changes_no_value_and_no_temperature():
    learner = learner_of(box_loop(aim()).run(400))
    network, obs = learner.network, torch.tensor([[0.3, 1]])

    def in_reward_units():
        value = network.scaled_values(network.greedy_outputs(obs, None)) * network.return_scale
        return value.item(), learner.updater.diagnostics()["temperature"].item()

    before = in_reward_units()
    learner.fit_return_scale(900.0)
    assert in_reward_units() == pytest.approx(before, rel=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        *((name, {}) for name in ACTOR_CRITICS),
        ("flow_sac", {"risk": "cvar", "critics": 2, "prioritised_replay": True, "layers": 2}),
        ("qr_sac", {"risk": "wang", "actor_every": 3, "grad_clip": 1}),
        ("dist_irl", {"prioritised_replay": True, "head": "qr_dqn"}),
        ("dist_irl", {"objective": "printed", "demo_ratio": 0}),
        *((name, {}) for name in ("gail", "airl", "gcl", "wail")),
    ],
)
def test_a_restored_loop_continues_exactly(algorithm, params, device):
    whole, resumed = (box_loop(GLIDE, algorithm, 0, device, **params) for _ in range(2))
    resumed.restore(whole.run(301).state())
    whole.model()  # Exporting must not disturb training.
    np.testing.assert_equal(resumed.run(500).state(), whole.run(500).state())
    np.testing.assert_equal(resumed.model().stored(), whole.model().stored())


def test_a_warm_start_acts_as_its_model_from_the_first_step():
    model = train(box_loop(aim()), 600)
    loop = box_loop(aim(), seed=1).warm_start(model.stored()[1])
    assert loop.status.epsilon == 0
    np.testing.assert_equal(loop.model().stored(), model.stored())


def test_demonstrations_follow_each_minibatch():
    def steps(values):
        obs = torch.tensor(values)[:, None]
        return Transitions(obs, obs, obs, obs[:, 0] == 9)

    replayed = steps([1.0, 2, 3, 4])
    batch = Batch(replayed, torch.zeros(4), torch.ones(4), replayed.obs, None)
    batch, weight = DemonstrationReplay(steps([9.0]), 1, 0.9).extend(
        batch, torch.full((4,), 2.0), 2, lambda each: -each.obs[:, 0], torch.Generator()
    )
    assert batch.transitions.action[:, 0].tolist() == [1, 2, 9, 3, 4, 9]
    columns = torch.stack([batch.reward, batch.discount, weight]).tolist()
    assert columns == [[0, 0, -9] * 2, [1, 1, 0] * 2, [2, 2, 1] * 2]


def test_a_model_refuses_what_it_cannot_answer():
    model, obs = player("flow_sac", actions=spaces.Box(-2, 2, (1,))), np.zeros(4)
    assert model.returns(obs, [2.001]).mean == model.returns(obs, [2]).mean
    assert model.returns(obs, model.act(obs)).mean.isclose(model.returns(obs).mean, rtol=1e-4)
    with pytest.raises(InputError, match=r"action\[0\] is 3, outside its space of -2 to 2"):
        model.returns(obs, [3])
    with pytest.raises(InputError, match=r"cannot act by another.*init_from"):
        model.with_risk("cvar")
    assert model.with_risk("mean").act(obs) == model.act(obs)
