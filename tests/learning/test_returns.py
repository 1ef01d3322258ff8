"""Every return family learns known distributions."""

import gymnasium
import numpy as np
import pytest
import torch
from loops import DEVICES, learner_of, q_loop, train

import rayirl
from rayirl.core.catalogue import HEADS
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.errors import InputError
from rayirl.evaluation.calibration import Calibration
from rayirl.evaluation.exact import ExactSolution

OPTIONS = {"double_q": True, "dueling": True, "n_step": 3, "prioritised_replay": True}
every_head = pytest.mark.parametrize("algorithm", HEADS)


@pytest.mark.parametrize(("scale", "layers"), [(0.01, 1), (-100, 1), (1, 2)])
def test_unequal_modes_in_any_units(scale, layers):
    config = {"reward_scale": scale}
    loop = q_loop("rayirl/Modes-v0", config, schedule_steps=6000, epsilon_final=1, layers=layers)
    model = train(loop)
    assert model.returns(0, 3).cdf(3 * scale).item() == pytest.approx(
        0.8 if scale > 0 else 0.2, abs=0.05
    )
    metrics = (
        ExactSolution(TabularMDP.of(gymnasium.make("rayirl/Modes-v0", **config)), 0.99)
        .compare(model)
        .metrics()
    )
    assert metrics["truth/w1"] < 0.25 * abs(scale)
    assert metrics["truth/optimal_value"] == pytest.approx(
        5 if scale == 1 else max(5 * scale, 1.8 * scale)
    )


def test_every_kind_of_space_is_learnt_saved_and_loaded(tmp_path):
    loop = q_loop("sample_envs:Riddle", schedule_steps=2500, grad_clip=10)
    train(loop).save(tmp_path)
    model, env = rayirl.load(tmp_path), EnvSpec(id="sample_envs:Riddle").make()
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        assert model.act(obs) == obs["cue"]
        assert model.returns(obs, obs["cue"]).mean.item() == pytest.approx(1, abs=0.1)
    with pytest.raises(InputError, match="not one of -1 to 1"):
        model.returns(obs, 2)


def test_an_env_with_legal_oddities():
    env_spec = EnvSpec(id="sample_envs:LunarLanderDice")
    loop = q_loop(env_spec.id)
    model, env = train(loop, 1_024), env_spec.make()
    model.check_spaces(env.observation_space, env.action_space)
    assert ExactSolution.of(env_spec, 0.9).compare(model).metrics()["truth/policy_value"] == 1
    assert model.act_batch([]) == []
    with pytest.raises(InputError, match=r"0\.05 is 5%"):
        model.returns(0, 1).icdf(5)


@every_head
@pytest.mark.parametrize("device", DEVICES)
def test_a_two_outcome_bandit_is_recovered_and_stored(algorithm, device, tmp_path):
    settings = {"schedule_steps": 6000, "epsilon_final": 1, "lr": 5e-3}
    loop = q_loop("rayirl/Bimodal-v0", device=device, algorithm=algorithm, **settings)
    train(loop).save(tmp_path)
    model = rayirl.load(tmp_path)
    z = model.returns(0)
    assert (model.act(0), z.batch_shape, z.sample((3,)).shape) == (1, (2,), (3, 2))
    assert z.mean.tolist() == pytest.approx([3, 5.5], abs=0.25)
    assert torch.allclose(z.cvar(1), z.mean, atol=0.01)
    if algorithm != "dqn":
        ends = z.quantiles(torch.tensor([0.25, 0.75]))
        np.testing.assert_allclose(ends, [[1, 3], [5, 8]], atol=0.2)
        assert z.cdf(z.mean).tolist() == pytest.approx([0.5, 0.5], abs=0.06)


@every_head
@pytest.mark.parametrize("options", [{}, OPTIONS], ids=["plain", "options"])
def test_a_time_limit_bootstraps(algorithm, options):
    settings = {"gamma": 0.5, "schedule_steps": 2000, "target_every": 8, "lr": 0.01} | options
    env_spec = EnvSpec(id="sample_envs:Constant", config={"max_episode_steps": 2})
    loop = q_loop(env_spec.id, env_spec.config, algorithm=algorithm, **settings)
    model = train(loop)
    assert model.returns(0, 0).mean.item() == pytest.approx(2, abs=0.05)
    assert Calibration.of(model, Evaluator(env_spec, 2).play(model.act_batch, range(4))).w1 < 0.2


def test_images_are_convolved_and_each_frame_is_kept_once():
    loop = q_loop("sample_envs:Blinker", algorithm="dqn", gamma=0.5, schedule_steps=1500)
    model, env = train(loop), EnvSpec(id="sample_envs:Blinker").make()
    assert model.network.encoder
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        assert model.act(obs) == env.unwrapped.side
    slots = learner_of(loop).replay.ring.frames.stores[0].slots
    assert len({id(frame) for slot in slots for frame in slot}) < 1.3 * len(slots)


def test_data_removes_the_epistemic_spread_and_not_the_aleatoric():
    loop = q_loop("rayirl/Bimodal-v0", algorithm="dqn", exploration="thompson")
    train(loop, 256)
    before = loop.status.diagnostics
    train(loop, 10_000)
    after = loop.status.diagnostics
    assert after["epistemic_std"] < before["epistemic_std"] / 4
    assert after["aleatoric_std"] == pytest.approx(2.5, abs=0.4)
