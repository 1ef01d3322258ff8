"""The loop under a learnt reward."""

from unittest.mock import Mock, patch

import gymnasium
import numpy as np
import pytest
import torch
from imitation import metrics_of
from loops import DEVICES, POLE, demonstrate, irl_loop, learner_of, train

import rayirl
from rayirl.agents.network import ReturnNetwork
from rayirl.core.catalogue import HEADS
from rayirl.data.demos.table_files import write_table
from rayirl.envs.spec import EnvSpec
from rayirl.io import storage
from rayirl.irl.params import DistIRLParams

LEARNERS = [("dist_irl", {}), ("dist_irl", {"objective": "printed"})]
LEARNERS += [("dist_irl", {"head": head, "n_step": 2}) for head in ("dqn", "c51", "qr_dqn", "iqn")]
LEARNERS += [(name, {}) for name in ("gcl", "gail", "airl", "wail")]


@pytest.mark.parametrize(("algorithm", "params"), LEARNERS)
def test_the_envs_reward_never_reaches_training(algorithm, params):
    rng = np.random.default_rng(0)
    plain, noisy = (irl_loop(POLE, algorithm, **params) for _ in range(2))
    noisy.source.envs = [
        gymnasium.wrappers.TransformReward(env, lambda _: 1e3 * rng.normal())
        for env in noisy.source.envs
    ]
    np.testing.assert_equal(*(loop.run(512).state()["agent"] for loop in (plain, noisy)))
    assert plain.status.updates > 50 and plain.recent_episodes != noisy.recent_episodes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algorithm", ["dist_irl", "airl", "gail"])
def test_a_checkpoint_continues_bit_for_bit(algorithm, device, tmp_path):
    unbroken, restored = (irl_loop(POLE, algorithm, device=device, gamma=0.99) for _ in range(2))
    train(unbroken)
    storage.write_checkpoint(tmp_path / "state", unbroken.state())
    restored.restore(storage.read_checkpoint(tmp_path / "state"))
    assert restored.model().reward.baseline == unbroken.model().reward.baseline
    np.testing.assert_equal(*(loop.run(1024).state()["agent"] for loop in (unbroken, restored)))


@pytest.mark.parametrize("algorithm", ["dist_irl", "gail"])
@pytest.mark.parametrize("env", ["CartPole-v1", "sample_envs:Riddle"])
def test_one_transition_gets_one_reward(algorithm, env, tmp_path):
    """From the file in training, from a rollout, and from the reloaded model."""
    env_spec = EnvSpec(id=env)
    loop = irl_loop(env_spec, algorithm)
    train(loop).save(tmp_path)
    write_table(demonstrate(env_spec, 1), tmp_path / "demos.csv")
    steps = metrics_of(env_spec, loop.params, rayirl.read_demos(tmp_path / "demos.csv")).expert
    from_file = learner_of(loop).rewards(steps.map(torch.tensor)).tolist()

    model, env = rayirl.load(tmp_path), rayirl.LearntReward(env_spec.make(), tmp_path)
    obs, _ = env.reset(seed=0)
    for expected in from_file:
        after, paid, terminated, _, info = env.step(1)
        assert paid == model.reward(obs, 1, after, terminated) == pytest.approx(expected, abs=1e-5)
        assert info["env_reward"] in (0, 1)
        before, obs = obs, after
    assert model.reward(before, 1, obs, True, gamma=0.5) == pytest.approx(paid / 5)
    with pytest.raises(rayirl.InputError, match="below 1"):
        model.reward(before, 1, obs, True, gamma=1)


def test_the_margin_loss_stays_out_of_the_td_losses():
    """They become the priorities of replay, which a constant would flatten."""
    plain, shifted = (irl_loop(POLE, prioritised_replay=True) for _ in range(2))
    margin = (update := learner_of(shifted).updater).auxiliary_loss
    update.auxiliary_loss = Mock(sample=margin.sample, side_effect=lambda *x: margin(*x) + 100)
    with patch.object(ReturnNetwork, "is_compilable", False):
        np.testing.assert_equal(*(loop.run(512).state() for loop in (plain, shifted)))
    assert update.auxiliary_loss.called


def test_every_head_takes_its_own_params():
    params = DistIRLParams(head="c51", atoms=7)
    assert len(params.return_family().initial_outputs()) == 7
    assert all(spec.params.model_fields.keys() <= dict(params).keys() for spec in HEADS.values())
