"""Inverse RL with Box actions: its defaults, losses and rewards, and what either kind refuses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from box_envs import GLIDE, box_loop, glide_demos
from loops import LAKE, demonstrate, learner_of, train

import rayirl
from rayirl.data.demos.table_files import write_table
from rayirl.envs import extras
from rayirl.errors import InputError
from rayirl.irl.holdout import gaussian_log_likelihood
from rayirl.irl.losses import gradient_penalty
from rayirl.service.sweep import check

pytestmark = pytest.mark.usefixtures("home")
BOUND = {"rayirl.envs.wrappers:BoundAction": {"low": -1, "high": 1}}


def checked(algorithm, env=GLIDE, **keys):
    given = {"env": env.id, "env_config": env.config, "stop": {"env_steps": 1000}} | keys
    return check({"algorithm": algorithm} | given).trials[0]


@pytest.fixture
def demos(tmp_path):
    write_table(glide_demos(), tmp_path / "glide.csv")
    return str(tmp_path / "glide.csv")


def test_the_gradient_penalty_by_hand():
    inputs = torch.tensor([[1.0, 2], [0, 3]])
    assert gradient_penalty(lambda x: x.square().sum(1), inputs) == (4 + 16 + 36) / 2


def test_the_likelihood_of_actions_by_hand():
    fit, test = np.array([[2.0, 0], [-2, 0]]), np.array([[2.0, 0]])
    expected = -0.5 - np.log(2 * np.pi) - np.log(2) - np.log(0.1)
    assert gaussian_log_likelihood(fit, test, np.full(2, 0.1)) == pytest.approx(expected)


@pytest.mark.parametrize("algorithm", ["gail", "dist_irl"])
def test_the_stored_reward_is_the_one_that_trained_the_agent(algorithm, tmp_path):
    train(loop := box_loop(GLIDE, algorithm), 400).save(tmp_path)
    learner, reward = learner_of(loop), rayirl.load(tmp_path).reward
    steps = learner.replay.get(torch.arange(50))
    expected = learner.rewards(steps).detach().numpy()
    np.testing.assert_allclose(reward.rewards(steps.map(np.asarray)), expected, atol=1e-5)
    env = rayirl.LearntReward(GLIDE.make(), tmp_path)
    obs, _ = env.reset(seed=0)
    next_obs, earned, *_ = env.step(np.float32([2]))
    assert earned == reward(obs, [2], next_obs, False)
    assert (earned != reward(obs, [-2], next_obs, False)) == (algorithm == "gail")


def test_the_defaults_follow_the_action_space_and_yield_to_the_user(demos):
    params = checked("gail", demos=demos, params={"batch_size": 64}).params
    assert (params["head"], params["n_step"], params["batch_size"]) == ("flow_sac", 3, 64)
    assert box_loop(GLIDE, "gail", n_step=1).params.n_step == 1


@pytest.mark.parametrize(
    ("algorithm", "keys", "message"),
    [
        ("qr_dqn", {}, "needs discrete ones. Use qr_sac"),
        ("c51", {}, "Use flow_sac"),
        ("sac", {"env": LAKE}, "needs a Box. Use dqn"),
        ("sac", {"params": {"risk": "cvar"}}, "only a mean. For cvar, use flow_sac or qr_sac"),
        ("flow_sac", {"wrappers": ["gymnasium.wrappers:ClipAction"]}, "Remove any ClipAction"),
        ("gail", {"params": {"head": "iqn"}}, "iqn needs discrete actions"),
        ("gail", {"params": {"dueling": True}}, "no effect with the env's continuous"),
        ("dist_irl", {"params": {"margin": 1}}, "no effect with the env's continuous"),
    ],
)
def test_a_misfit_is_refused_with_the_way_out(algorithm, keys, message, demos):
    with pytest.raises(InputError, match=message):
        checked(algorithm, **keys | ({"demos": demos} if algorithm in ("gail", "dist_irl") else {}))


def test_a_param_of_the_actor_is_refused_with_discrete_actions(tmp_path):
    write_table(demonstrate(LAKE), tmp_path / "lake.csv")
    with pytest.raises(InputError, match="no effect with the env's discrete"):
        checked("dist_irl", LAKE, demos=str(tmp_path / "lake.csv"), params={"tau": 0.5})


def test_unbounded_actions_work_with_the_wrapper_that_the_error_names():
    wrappers = ["gymnasium.wrappers:ClipAction"]
    with pytest.raises(InputError, match=r"entry 0 .* unbounded.*rayirl.envs.wrappers:BoundAction"):
        checked("sac", wrappers=wrappers)
    env = checked("sac", wrappers=[*wrappers, BOUND]).env
    assert abs(train(box_loop(env, "sac"), 300).act([0])) <= 1


@pytest.mark.parametrize(("value", "is_refused"), [(3.00001, False), (3.2, True)])
def test_demonstrated_actions_may_exceed_the_bounds_only_by_rounding(value, is_refused, tmp_path):
    action = (demos := glide_demos()).action.copy()
    action[27] = value
    write_table(replace(demos, action=action), path := tmp_path / "over.csv")
    assert checked("bc", demos=str(path))
    if is_refused:
        with pytest.raises(InputError, match=r"episode 1, row \d+: action\[0\] is 3.2.*clip them"):
            checked("dist_irl", demos=str(path))
    else:
        assert checked("dist_irl", demos=str(path))
        network = learner_of(box_loop(GLIDE)).network
        assert network.normalize_action(np.float32([[value]])) == 1


def test_mujoco_names_its_extra(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[mujoco\]'"):
        extras.register("Hopper-v5")
