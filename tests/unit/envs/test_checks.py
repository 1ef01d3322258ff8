"""An env that works in a plain Gymnasium loop passes, or gets an error that says why."""

import json
import random
import re

import numpy as np
import pytest
import torch
from commands import in_process
from env_plans import (
    NORMALIZE_OBS,
    NORMALIZE_REWARD,
    experiment,
    plan,
)
from sample_envs import Riddle

from rayirl.envs.checks import check_copies, check_env
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError


@pytest.mark.parametrize("method", ["reset", "step"])
def test_the_old_gym_api_is_named(method):
    env = Riddle()
    setattr(env, method, lambda *action, **seed: (0, 0.0, False, {}))
    with pytest.raises(EnvError, match=f"{method} must return"):
        check_copies(lambda: env)


@pytest.mark.parametrize(
    ("env", "config", "wrappers", "message"),
    [
        ("Typo", {}, [], r"step\(np.int64\(.\)\) raised .*'sing'.*odd_envs.py, line \d+: return"),
        ("Doors", {}, ["odd_envs:TypoWrapper"], "'factr'.*odd_envs.py"),
        ("Answering", {"rest": [0, True, {}]}, [], "four values, as in the old Gym API"),
        ("Answering", {"rest": [0, True, {}], "max_episode_steps": 5}, [], "old Gym API"),
        ("Answering", {"rest": [[1, 2], True, False, {}]}, [], r"\[1, 2\].*a vector reward"),
        ("Answering", {"rest": [None, True, False, {}]}, [], "None, which is not a number"),
        ("Answering", {"rest": [0, {"a": False}, False, {}]}, [], "for terminated, which must"),
        ("NoSeed", {}, [], "old Gym API. Write def reset"),
        ("NoInfo", {}, [], r"reset must return \(observation, info\)"),
        ("NoInfo", {}, [NORMALIZE_OBS], r"reset must return \(observation, info\)"),
        ("OldEnv", {}, [], "written for the old Gym package"),
        ("OldSpaces", {}, [], "action_space is from the old Gym package"),
        ("NoSpaces", {}, [], "observation_space is missing"),
        ("SharedDoor", {}, [], "copies of the env share state"),
        ("make_once", {}, [], "the same object"),
        ("instance", {}, [], "is a Doors object"),
        ("make_vector", {}, [], "Return a single env"),
        ("make_nothing", {}, [], "gave a NoneType"),
        ("make_dors", {}, [], "Did you mean 'make_doors'"),
        ("Doors", {"prise": 2}, [], "^env_config: .*Did you mean 'prize'"),
        ("Priced", {"prise": 2}, [], "Did you mean 'prize'"),
        ("Unclosable", {}, [], "'file'.*odd_envs.py"),
        ("Doors", {"offset": 1e39}, [], "too large for float32"),
        ("Hashing", {"cell": [1, 2], "early": False}, [], "To pass a tuple, write {tuple"),
        (
            "Doors",
            {},
            [{"gymnasium.wrappers:ReshapeObservation": {"shape": [3]}}],
            "^wrappers.0: .*AssertionError .*assert np.prod",
        ),
    ],
)
def test_a_mistake_is_named_before_anything_starts(env, config, wrappers, message):
    with pytest.raises(InputError, match=message):
        plan(env, config, wrappers)


@pytest.mark.parametrize(
    ("env", "config", "wrappers", "note"),
    [
        ("Doors", {"offset": 1e9}, [], "1000000001.0.*float32 cannot tell apart"),
        ("Counting", {"offset": 2**60}, [], f"{2**60 + 1}.*float32 cannot tell apart"),
        ("Halves", {}, ["gymnasium.wrappers:FlattenObservation"], "0.5.*int64 cannot tell apart"),
        ("Undeclared", {}, [], r"observation\['door'\] is not in its observation_space"),
        ("Undeclared", {}, ["gymnasium.wrappers:FlattenObservation"], r"\['door'\] is not in"),
        ("Picture", {"lit": 2}, [], "reach 2, .* high of 255"),
        ("Doors", {}, ["odd_envs:Centred"], "Centred keeps state from one episode to the next"),
        ("Answering", {"rest": [1, True, False, {"env_reward": 2}]}, [], "rename the key"),
        ("Unseeded", {}, [], "cannot be repeated"),
        ("RandomLayout", {}, [], "Two copies of the env gave different episodes"),
        ("NormalizedDoors-v0", {}, [], "NormalizeObservation uses fixed statistics"),
        ("Doors", {}, [NORMALIZE_REWARD], "returns are in the env's own units"),
    ],
)
def test_check_shows_a_note(env, config, wrappers, note, tmp_path, home):
    (file := tmp_path / "try.yaml").write_text(json.dumps(experiment(env, config, wrappers)))
    done = in_process("check", file)
    assert done.returncode == 0
    assert re.search(note, " ".join(done.stderr.split()))


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Pendulum-v1", "sample_envs:Blinker"]
)
def test_a_correct_env_has_no_notes_and_global_generators_are_left_alone(env):
    def samples_after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        assert not work()
        return random.random(), np.random.random(), torch.rand(()).item()

    assert samples_after(lambda: check_env(EnvSpec(id=env))) == samples_after(list)


def test_unseeded_randomness_is_not_mistaken_for_shared_state():
    notes = [check_env(EnvSpec(id="odd_envs:RarelyUnseeded")) for _ in range(30)]
    assert 0 < notes.count([]) < 30
