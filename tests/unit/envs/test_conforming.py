"""The types that an env receives and returns."""

import numpy as np
from env_plans import best_return, env_spec

from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.service.sweep import check


def test_the_env_sees_numpy_actions_and_its_callers_plain_types():
    env = env_spec("Arrays").make()
    env.reset(seed=np.int64(0))
    assert repr(env.step(env.unwrapped.door)[1:]) == "(1.0, True, False, {})"
    assert find_mdp(env_spec("FrozenLake-v1").make())


def test_arrays_that_an_env_writes_into_are_copies():
    envs, action = [EnvSpec(id="odd_envs:Scribbling").make() for _ in range(8)], np.ones(1)
    signs = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    assert np.ravel(signs).tolist() == [env.unwrapped.door for env in envs]
    envs[0].step(action)
    assert action == 1
    stack = {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}}
    env = EnvSpec(id="sample_envs:Counter", wrappers=[stack]).make()
    env.reset()
    assert [env.step(5)[0].ravel().tolist() for _ in range(2)] == [[0, 1], [1, 2]]


def test_a_wrapper_may_sum_a_vector_reward():
    made = env_spec("Answering", {"rest": [[1, 2], True, False, {}]}, ["odd_envs:Summed"])
    assert best_return(made.make()) == 3


def test_an_env_that_takes_only_python_ints_gets_them(home):
    keys = {"env": "odd_envs:NeedsInts", "algorithm": "dqn", "stop": {"iterations": 1}}
    env = check(keys).trials[0].env.make()
    env.reset()
    assert env.step(np.int64(1))[1] == 1
