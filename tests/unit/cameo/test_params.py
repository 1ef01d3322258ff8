"""Checks of CAMEO's params, and defaults that come from the env."""

import pytest
from cameo_searches import evaluator_of

import rayirl
from rayirl.service.sweep import check

GRID = {"env": "rayirl/Gridworld-v0", "algorithm": "cameo", "stop": {"env_steps": 200_000}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "Pendulum-v1"}, "params.success_return: Pendulum-v1 has no reward threshold"),
        ({"resources": {"actors": 4000}}, "with 4000 actors needs 4000 CPUs"),
        ({"resources": {"learners": 1}}, "resources.learners: cameo has no use"),
        ({"resources": {"actors": 2}, "params": {"chains": 1}}, "one chain each"),
        ({"params": {"descriptors": ["mean_obs_1"]}}, "with I below 1"),
        ({"params": {"descriptors": "sample_envs:last_plac"}}, "Did you mean 'last_place'"),
        ({"params": {"descriptors": {"mean_obs_0": [1, 0]}}}, "low below high"),
        ({"params": {"archive_size": 10**8}}, "over 1 GB. Set at most"),
        ({"params": {"hidden": [1000, 1000]}}, "the limit is 100,000"),
    ],
)
def test_bad_input(home, change, message):
    with pytest.raises(rayirl.InputError, match=message):
        check(GRID | change)


def test_the_temperature_follows_the_rewards():
    scales = [
        evaluator_of("rayirl/TwoEnds-v0", {"reward_scale": s}, success_return=4 * s)
        for s in (1, 1000)
    ]
    assert scales[1].task.temperature == pytest.approx(1000 * scales[0].task.temperature)
    assert evaluator_of("CartPole-v1", success_return=475).task.temperature == 3
