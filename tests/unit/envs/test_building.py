"""Constructors, factories and wrappers get their arguments in the form that they expect."""

import numpy as np
import pytest
from env_plans import best_return, env_spec, plan

from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec


def test_copies_share_no_part_of_their_settings():
    config, wrappers = {"rules": {"prizes": [1, 5]}}, [{"odd_envs:Bonus": {"amounts": [0, 2]}}]
    made = env_spec("Consuming", config, wrappers)
    assert [best_return(made.make()) for _ in range(3)] == [7] * 3
    assert (made.config, made.wrappers) == (config, wrappers)


@pytest.mark.parametrize(
    ("env", "config", "best"),
    [
        ("make_doors", {"prize": 3}, 3),
        ("make_thunk", {"prize": 3}, 3),
        ("make_rich", {}, 7),
        ("make_for_rllib", {"prize": 3}, 3),
        ("ForRLlib", {"prize": 3}, 3),
        ("ForRLlib", {}, 1),
        ("OptionalConfig", {"prize": 3, "max_episode_steps": 5}, 3),
        ("OptionalConfig", {"env_config": {"prize": 3}}, 3),
        ("OptionalConfig", {}, 1),
        ("DefaultConfig", {"prize": 3}, 3),
        ("DefaultConfig", {}, 2),
        ("DefaultConfig", {"max_episode_steps": 5}, 2),
        ("ConfigOrKeywords", {"prize": 3}, 3),
        ("Hashing", {"cell": {"tuple": [1, 2]}, "early": False}, 1),
        ("GlobalGenerator", {}, pytest.approx(1, abs=1)),
    ],
)
def test_factories_and_constructors(env, config, best):
    planned = plan(env, config)
    assert (best_return(planned.trials[0].env.make()), planned.notes) == (best, [])


def test_a_factorys_env_keeps_its_spec_and_takes_a_longer_limit():
    spec = env_spec("make_pole", {"max_episode_steps": 900}).make().spec
    assert (spec.reward_threshold, spec.max_episode_steps) == (475, 900)
    assert Evaluator(env_spec("make_doors", {"max_episode_steps": 9}), 1).max_steps == 9


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("goal=[1, 2]", (1, 2)),
        ("walls=[[1, 2]]", [(1, 2)]),
        ("weights=[1, 2]", np.array([1, 2])),
        ("anything=[1, [2]]", [1, [2]]),
        ("anything=[{tuple: [1, 2]}]", [(1, 2)]),
        ("anything=2.5e3", 2500),
        ("anything=1.0", 1.0),
        ("anything=1.0e-2", 0.01),
        ("anything=1.0e30", 1e30),
        ("level=1.0e2", 100.0),
        ("max_episode_steps=1.0e2", 100),
        ("max_episode_steps=100.0", 100),
    ],
)
def test_arguments_have_the_types_that_the_constructor_expects(setting, expected):
    env = env_spec("Keeping", overrides=[f"env_config.{setting}"]).make()
    assert repr(env.unwrapped.given[setting.split("=")[0]]) == repr(expected)


def test_a_tuple_given_in_python_is_stored_as_one():
    stored = env_spec("Keeping", {"anything": {"grid": ((1, 2),)}}).model_dump(mode="json")
    assert EnvSpec.parse(stored).make().unwrapped.given["anything"] == (1, 2)


def test_lists_become_tuples_where_lists_fail():
    env = env_spec("Hashing", {"cell": [1, 2], "early": True}).make()
    assert env.unwrapped.cell == {(1, 2)}
    square = {"gymnasium.wrappers:ReshapeObservation": {"shape": [2, 2]}}
    assert env_spec("CartPole-v1", {}, [square]).make().reset()[0].shape == (2, 2)
