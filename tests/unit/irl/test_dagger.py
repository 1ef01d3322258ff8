"""DAgger's queries, its expert and its checkpoints."""

import time

import experts
import numpy as np
import pytest
from box_envs import GLIDE
from loops import POLE, SEED
from players import player

from rayirl.core.training import Budget
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io import storage
from rayirl.irl.dagger import DISAGREES, DAgger
from rayirl.irl.dagger_params import DAggerParams
from rayirl.service.sweep import check

BALANCE = "rayirl.envs.controllers:balance_pole"
EXPERIMENT = {"algorithm": "dagger", "env": "CartPole-v1", "stop": {"env_steps": 100}}


def dagger(expert, env=POLE, steps=2_000, **params):
    params = DAggerParams(**{"hidden": (32,), "lr": 1e-2, "schedule_steps": steps} | params)
    return DAgger(env, expert, params, SEED, None)


def run(learner, steps=None):
    steps = steps or learner.params.schedule_steps
    while learner.env_steps < steps:
        learner.run_round(Budget(learner.params.schedule_steps))
    return learner


@pytest.mark.parametrize(("limit", "expected"), [(None, 600), (1, 1), (77, 77), (10**6, 600)])
def test_the_queries_are_counted_and_limited(limit, expected):
    experts.asked.clear()
    learner = run(dagger("experts:counting", steps=600, max_queries=limit))
    assert learner.metrics()["train/queries"] == len(experts.asked) == expected
    assert (learner.env_steps, learner.updates) == (600, 150)
    np.testing.assert_equal(learner.cloning.obs.numpy(), experts.asked)


def test_a_limit_is_spread_over_the_schedule():
    params = DAggerParams(max_queries=100, schedule_steps=1_000)
    assert list(map(params.queries_due, (1, 400, 800, 5_000))) == [1, 50, 100, 100]


def test_it_learns_a_discrete_expert_from_few_queries():
    learner = run(dagger(BALANCE, steps=6_000, max_queries=400))
    played = learner.player.play(learner.model().act_batch, range(1))
    assert not played[0].terminated and learner.notes() == []


def test_it_learns_a_continuous_expert_within_the_bounds():
    learner = run(dagger("experts:glide", GLIDE, 3_000))
    assert learner.cloning.action.max() == 3
    actions = np.ravel(learner.model().act_batch([[-0.5], [0.35], [0.5]]))
    assert actions == pytest.approx([3, 1.5, 0], abs=0.3)
    assert learner.metrics()["train/disagreement"] < 0.05


def test_an_expert_that_cannot_be_cloned_gets_a_note():
    assert run(dagger("experts:coin", steps=600)).notes() == [DISAGREES]


def test_a_slow_expert_is_not_asked_past_the_deadline():
    (learner := dagger("experts:slow")).run_round(Budget(deadline=time.monotonic()))
    assert learner.queries == 1


@pytest.mark.parametrize(("expert", "env"), [(BALANCE, POLE), ("experts:glide", GLIDE)])
def test_a_checkpoint_continues_bit_for_bit(expert, env, tmp_path):
    first, second = (dagger(expert, env, 600, max_queries=200) for _ in range(2))
    storage.write_checkpoint(tmp_path / "state", run(first, 100).state())
    second.restore(storage.read_checkpoint(tmp_path / "state"))
    np.testing.assert_equal(run(second).state(), run(first).state())


def test_a_mask_reaches_an_expert_that_takes_one():
    taxi = EnvSpec(id="Taxi-v3", action_mask=True)
    assert run(dagger("experts:first_legal", taxi, 50)).queries == 50
    with pytest.raises(InputError, match=r"chose 5, which is not legal .* parameter `mask`"):
        run(dagger("experts:drop_off", taxi, 50))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "dagger queries an expert. Add `expert: MODEL`"),
        ({"algorithm": "dqn", "expert": BALANCE}, "expert: dqn takes none"),
        ({"expert": 3}, "expert: give a model folder"),
        ({"expert": "experts.glide"}, "no model or sweep .* written module:function"),
        ({"expert": "experts:glid"}, "expert: experts has no 'glid'.*glide"),
        ({"expert": "experts:Planner"}, "is not a function"),
        ({"expert": "experts:drop_off"}, "expert: the expert returned 5, but action is 5, outside"),
        ({"expert": "experts:with_state"}, r"returned \(0, None\).* Return one action"),
        ({"expert": "experts:typo"}, r"raised AttributeError.*experts.py, line \d+"),
        ({"expert": "experts:exiting"}, "raised SystemExit"),
    ],
)
def test_a_faulty_expert_is_refused_before_any_trial(keys, message, home):
    with pytest.raises(InputError, match=message):
        check(EXPERIMENT | keys)


def test_a_model_must_fit_the_env_and_have_no_memory(home, tmp_path):
    player("flow_dqn", risk="episode_cvar").save(tmp_path / "memory")
    player("flow_sac", actions=GLIDE.make().action_space).save(tmp_path / "box")
    for name, message in ("memory", "rewards so far"), ("box", "expert: the env's spaces differ"):
        with pytest.raises(InputError, match=message):
            check(EXPERIMENT | {"expert": str(tmp_path / name)})
