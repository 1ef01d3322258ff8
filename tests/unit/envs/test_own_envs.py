"""An env that works in a plain Gymnasium loop gives the right result, or an error that says why."""

import json
import random
import re

import numpy as np
import odd_envs
import pytest
import torch
from commands import in_process
from gymnasium import spaces

import rayirl
from rayirl import InputError
from rayirl.agents.collector import Collector
from rayirl.agents.frames import Frames
from rayirl.algorithms import DQNConfig
from rayirl.envs.actions import Actions
from rayirl.envs.checks import check_env
from rayirl.envs.episodes import Evaluator
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.service.experiments.source import Source
from rayirl.service.running.plan import make_plan
from rayirl.service.sweep import check

OBSERVATIONS, REWARDS = (f"gymnasium.wrappers:Normalize{x}" for x in ("Observation", "Reward"))
QUICK = {"hidden": [16], "warmup_steps": 200, "lr": 1e-2}


def experiment(env, config=None, wrappers=(), **keys):
    named = env if "-v" in env and "Doors" not in env else f"odd_envs:{env}"
    given = {"env": named, "env_config": config or {}, "wrappers": list(wrappers)}
    return {"algorithm": "dqn", "stop": {"env_steps": 1000}} | given | keys


def plan(*arguments, overrides=(), **keys):
    return make_plan(Source.of(experiment(*arguments, **keys), overrides))


def env_spec(*arguments, **keys):
    return plan(*arguments, **keys).trials[0].env


def best_return(env):
    env.reset(seed=0)
    return env.step(env.unwrapped.door)[1]


def mean_return(model, env=None):
    episodes = Evaluator(env or model.env, 4).play(model.act_batch, range(20))
    return np.mean([each.env_return for each in episodes])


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


def test_the_env_sees_numpy_actions_and_its_callers_plain_types():
    env = env_spec("Arrays").make()
    env.reset(seed=np.int64(0))
    assert repr(env.step(env.unwrapped.door)[1:]) == "(1.0, True, False, {})"
    assert find_mdp(env_spec("FrozenLake-v1").make())


def test_continuous_actions_stay_within_bounds_that_float32_cannot_hold():
    space = spaces.Box(np.array([-0.1, -np.inf]), np.array([0.1, np.inf]), dtype=np.float64)
    (action,) = Actions.of(space).for_env(np.float32([[0.1, -7]]))
    assert action.tolist() == [0.1, -7]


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
        ("NoInfo", {}, [OBSERVATIONS], r"reset must return \(observation, info\)"),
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


def test_a_wrapper_may_sum_a_vector_reward():
    made = env_spec("Answering", {"rest": [[1, 2], True, False, {}]}, ["odd_envs:Summed"])
    assert best_return(made.make()) == 3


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
        ("Doors", {}, [REWARDS], "returns are in the env's own units"),
    ],
)
def test_check_shows_a_note(env, config, wrappers, note, tmp_path, home):
    (file := tmp_path / "try.yaml").write_text(json.dumps(experiment(env, config, wrappers)))
    done = in_process("check", file)
    assert done.returncode == 0
    assert re.search(note, " ".join(done.stderr.split()))


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Taxi-v3", "Blackjack-v1", "Pendulum-v1", "sample_envs:Blinker"]
)
def test_a_sound_env_has_no_notes_and_global_generators_are_left_alone(env):
    def draws_after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        assert not work()
        return random.random(), np.random.random(), torch.rand(()).item()

    assert draws_after(lambda: check_env(EnvSpec(id=env))) == draws_after(list)


def test_chance_is_not_taken_for_shared_state():
    notes = [check_env(EnvSpec(id="odd_envs:RarelyUnseeded")) for _ in range(30)]
    assert 0 < notes.count([]) < 30


def test_frames_that_are_not_bytes_are_kept_exactly():
    obs = torch.tensor([[0, 255, 7, 8], [0.5, 1, -1, 300]])
    frames, restored = Frames(2), Frames(2)
    frames.put([0, 1], obs, obs.flip(0))
    restored.restore(frames.state())
    for each in (frames, restored):
        assert each.get(torch.tensor([0, 1]))["obs"].tolist() == obs.tolist()
    frames.put([1], obs[:1], obs[:1])
    assert frames.get(torch.tensor([1]))["obs"].dtype == torch.uint8


@pytest.mark.parametrize(
    "config",
    [{"lit": 0.6}, {"lit": 256}, {"lit": 0.6, "high": 1}, {"lit": 0.6, "high": 1, "dtype": "bool"}],
)
def test_images_that_are_not_bytes_are_learnt(config):
    loop = Loop("odd_envs:Picture", config, algorithm="dqn", schedule_steps=640)
    assert mean_return(loop.train()) == 1


def test_normalize_wrappers_are_the_same_function_in_every_copy():
    made = env_spec("make_normalized", {"prize": 300, "offset": 1e9})
    used, fresh = made.make(), made.model_copy(update={"statistics": []}).make()
    signs = [used.reset(seed=seed)[0][0] for seed in range(20)]
    assert sorted(set(signs)) == pytest.approx([-1, 1], abs=0.1)
    assert [fresh.reset(seed=seed)[0][0] for seed in (19, 0)] == [signs[19], signs[0]]
    assert best_return(used) == 300  # Clipping at 10 standard deviations leaves it whole.
    shifted = made.with_config({"offset": 1e9 + 2}).make()
    assert shifted.reset(seed=0)[0][0] == pytest.approx(signs[0] + 4, abs=0.1)


def test_statistics_that_their_user_froze_are_kept():
    planned = plan("make_frozen")
    env = planned.trials[0].env.make()
    assert (env.reset(seed=0)[0][0], planned.notes) == (env.unwrapped.door - 5, [])


@pytest.mark.filterwarnings("error")
def test_normalized_episodes_resume_exactly():
    made = env_spec("CartPole-v1", {}, [OBSERVATIONS, REWARDS])
    first, resumed = (Collector([made.make()], 0.9, np.random.SeedSequence(0)) for _ in range(2))
    first.collect(50, None, 1)
    resumed.restore(first.state())
    np.testing.assert_equal(resumed.collect(50, None, 1), first.collect(50, None, 1))


@pytest.mark.usefixtures("without_tune", "home")
class TestInTrials:
    def test_a_normalized_env_scores_in_its_own_units_and_so_does_its_model(self):
        keys = experiment("Doors", {"prize": 40, "offset": 1e9}, [OBSERVATIONS, REWARDS])
        (trial,) = rayirl.run(keys | {"params": QUICK}).trials
        model = rayirl.load(trial.model)
        assert trial.metrics["eval/return_mean"] == mean_return(model) == 40
        assert model.returns(model.env.make().reset(seed=0)[0]).mean.max() == pytest.approx(
            40, rel=0.2
        )
        assert [note[:15] for note in trial.notes] == ["NormalizeObserv", "NormalizeReward"]

    def test_cameo_takes_arrays_for_rewards_and_flags(self):
        params = {"success_return": 0.9, "chains": 8, "max_policies": 2}
        (trial,) = rayirl.run(experiment("Arrays", algorithm="cameo", params=params)).trials
        assert (trial.error, trial.metrics["eval/return_mean"]) == (None, 1)

    def test_rllib_gives_each_copy_its_own_config(self):
        config = DQNConfig().environment(odd_envs.ForRLlib, env_config={"prize": 5})
        algo = config.build_algo()
        assert {best_return(env) for env in algo.env_runner.collector.envs} == {5}
        assert algo.config.env is odd_envs.ForRLlib

    def test_rllib_holds_statistics_fixed(self):
        config = DQNConfig().environment("NormalizedDoors-v0", env_config={"prize": 300})
        with pytest.warns(UserWarning, match="Normalize"):
            algo = config.build_algo()
        assert {best_return(env) for env in algo.env_runner.collector.envs} == {300}


def test_an_env_that_takes_only_python_ints_gets_them(home):
    keys = {"env": "odd_envs:NeedsInts", "algorithm": "dqn", "stop": {"iterations": 1}}
    env = check(keys).trials[0].env.make()
    env.reset()
    assert env.step(np.int64(1))[1] == 1
