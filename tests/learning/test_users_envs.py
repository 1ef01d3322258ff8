"""Learning with masks, joint actions, nested images, a user's network, and from a warm start."""

import numpy as np
import pytest
from loops import SEED, demonstrate, irl_loop, learner_of, q_loop, train

from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.params import FlowParams
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError

QUICK = {"hidden": (32, 32), "warmup_steps": 200, "lr": 3e-3, "schedule_steps": 3000}


def trained(name, config=None, action_mask=False, **params):
    env = EnvSpec(id=f"users_envs:{name}", config=config or {}, action_mask=action_mask)
    loop = OffPolicyLoop.local(env, FlowParams.parse(QUICK | params), SEED)
    return loop.run(loop.params.schedule_steps).model(env=env)


def returns(model):
    return [each.env_return for each in Evaluator(model.env, 8).play(model.act_batch, range(40))]


@pytest.mark.parametrize(
    ("source", "params"),
    [
        ("info", {}),
        ("method", {"exploration": "optimism", "double_q": True}),
        ("obs", {"exploration": "thompson", "dueling": True}),
    ],
)
def test_masked_values_are_those_of_legal_actions(source, params):
    model = trained("Vault", {"source": source}, True, gamma=1, **params)
    assert set(returns(model)) == {2, 11}
    obs = {"state": 0, "action_mask": [1, 1, 0]} if source == "obs" else 0
    assert model.returns(obs).mean[:2].tolist() == pytest.approx([1, 2], abs=0.4)
    assert model.act(obs, mask=[1, 0, 0]) == 0
    if source == "obs":
        assert model.act(obs) == 1
    else:
        with pytest.raises(InputError, match="trained with action masks"):
            model.act(obs)


def test_the_bootstrap_ignores_an_illegal_action_that_looks_best():
    env = EnvSpec(id="users_envs:Vault", action_mask=True)
    learner = learner_of(OffPolicyLoop.local(env, FlowParams.parse(QUICK), SEED).run(128))
    target = learner.updater.target
    target.head.linear.bias.view(3, -1)[2, -2] = 1e3
    batch = learner.replay.n_step_batch(
        learner.replay.ring.newest_index(128), learner.scaled_rewards
    )
    means = target.family.means(learner.updater.next_outputs(batch))
    assert means[batch.discount > 0].max() < 10


@pytest.mark.parametrize("config", [{}, {"binary": 2}])
def test_joint_actions(config):
    model = trained("Knobs", config)
    assert set(returns(model)) == {2}
    wanted = np.array([1, 0 if config else 7])
    assert model.returns(wanted, wanted).mean.item() == pytest.approx(2, abs=0.2)


def test_joint_actions_with_a_mask_for_each_entry():
    model = trained("Knobs", {"locked": True}, True)
    assert set(returns(model)) == {1, 2}
    assert model.act([1, 7], mask=([1, 1], [0, 1, 0])).tolist() == [1, 6]


def test_an_image_beside_a_vector():
    assert np.mean(returns(trained("Lights", convolutions=True, schedule_steps=5000))) == 1


def test_a_users_encoder():
    assert set(returns(trained("Knobs", encoder="users_envs:Encoder", schedule_steps=5000))) == {2}


@pytest.mark.parametrize("head", ["flow_dqn", "c51"])
def test_a_warm_start_acts_and_predicts_as_its_model_did_and_then_adapts(head):
    def loop(prize):
        return q_loop("odd_envs:Doors", {"prize": prize}, head, schedule_steps=2000)

    cold = loop(4)
    model = train(cold)
    warm = loop(5).warm_start(cold.status.weights)
    obs = model.encoding.encode([warm.source.envs[0].reset(seed=0)[0]])
    assert (warm.model().network.values(obs) == model.network.values(obs)).all()
    assert warm.run(200).status.epsilon == warm.params.epsilon_final
    assert np.mean(warm.recent_episodes, 0)[0] > 3.5  # Random play gets half of the prize or less.
    if head == "flow_dqn":  # C51 keeps its atoms, and says that they are too narrow.
        assert train(warm).network.values(obs).max() == pytest.approx(5, abs=0.4)


def test_inverse_rl_starts_from_the_models_reward():
    lake = EnvSpec(id="FrozenLake-v1", config={"is_slippery": False})
    model = train(irl_loop(lake, demos=demonstrate(lake)))
    warm = irl_loop(lake).warm_start(model.stored()[1] | model.reward.stored()[1]).run(64).model()
    assert warm.reward(14, 2, 15, True) == model.reward(14, 2, 15, True)
