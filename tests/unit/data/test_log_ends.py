"""A terminal step with no next observation stays terminal, wherever a method can use it."""

import numpy as np
import pandas as pd
import pytest
from commands import in_process
from loops import LAKE

import rayirl
from rayirl import InputError, read_demos
from rayirl.data.demos.table_files import write_table
from rayirl.envs.spec import EnvSpec
from rayirl.irl.metrics import IRLMetrics
from rayirl.irl.params import CloningParams

TO_THE_GOAL = pd.DataFrame(
    {"obs": [0, 4, 8, 9, 13, 14], "action": [1, 1, 2, 1, 2, 2], "reward": [0, 0, 0, 0, 0, 1]}
).assign(terminated=lambda frame: frame.reward == 1)
SUCCESSES = pd.concat([TO_THE_GOAL.assign(episode=number) for number in range(12)])
FALLS = pd.DataFrame({f"obs_{i}": [0.01, 0.02, 0.03] * 2 for i in range(4)}).assign(
    action=1, terminated=[0, 0, 1] * 2
)


@pytest.fixture
def saved(tmp_path):
    def save(frame):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return save


def evidence(demos, env_spec):
    return IRLMetrics(demos, CloningParams(holdout=0), env_spec, {}, None)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("flag", ["terminated", "done"])
def test_successes_are_counted_converted_and_read_back(saved, suffix, flag):
    path = saved(SUCCESSES.rename(columns={"terminated": flag})[:-2])
    out = path.with_name(f"out{suffix}")
    for arguments in (["inspect", path], ["convert", path, "--out", out], ["inspect", out]):
        found = in_process("demos", *arguments, "--json").json
        assert [found[key] for key in ("terminated", "truncated", "steps")] == [11, 1, 69]
        assert "11 terminal steps have no next observation" in found["notes"][-1]
    np.testing.assert_equal(read_demos(out).columns(), read_demos(path).columns())
    np.testing.assert_equal(read_demos(out).columns()["next_obs"][:6], [4, 8, 9, 13, 14, np.nan])


def test_one_flag_at_the_time_limit_is_a_time_out(saved):
    frame = pd.concat([TO_THE_GOAL, TO_THE_GOAL[2:]]).rename(columns={"terminated": "done"})
    demos = read_demos({"path": saved(frame), "time_limit": 6})
    assert (demos.lengths.tolist(), demos.returns.tolist()) == ([5, 4], [1, 1])
    assert demos.terminated[demos.lasts].tolist() == [False, True]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_next_obs_of_none_and_episodes_of_one_step(saved, suffix):
    cells = {"obs": ["[1, 2]", "[3, 4]"], "next_obs": ["[3, 4]", "None"], "terminated": [0, 1]}
    path = saved(pd.DataFrame(cells).assign(action=0))
    assert read_demos(path).has_next_obs.tolist() == [True, False]
    write_table(read_demos(saved(FALLS.assign(terminated=1))), path := path.with_suffix(suffix))
    demos = read_demos(path)
    assert (demos.terminated.sum(), demos.has_next_obs.sum()) == (6, 0)
    with pytest.raises(InputError, match="no step has one"):
        evidence(demos, None).demonstrated.for_reward("next_obs", np.zeros(6, bool))


def test_an_empty_next_obs_within_an_episode_is_refused(saved):
    with pytest.raises(InputError, match="row 2: next_obs is empty"):
        read_demos(saved(TO_THE_GOAL.assign(next_obs=[None, 8, 9, 13, 14, 15])))


def test_only_a_reward_of_the_next_observation_leaves_those_steps_out(saved):
    expert = evidence(read_demos(saved(FALLS)), EnvSpec(id="CartPole-v1")).demonstrated
    none = np.zeros(6, bool)
    assert expert.for_reward("obs_action", none).terminated.tolist() == [0, 0, 1] * 2
    assert expert.for_reward("next_obs", none).terminated.tolist() == [0, 0] * 2
    assert not expert.notes("obs_action")
    assert "2 terminal steps that have none were left out" in expert.notes("next_obs")[0]


def test_a_transition_table_gives_the_terminal_state_if_only_one_fits(saved):
    """From cell 6, a slip ends in the hole on either side."""
    frame = pd.DataFrame({"obs": [14, 6, 0], "action": [2, 1, 1], "terminated": True})
    expert = evidence(read_demos(saved(frame)), EnvSpec(id="FrozenLake-v1")).demonstrated
    assert expert.has_next_obs.tolist() == [True, False, False]
    assert expert.steps.next_obs[0].tolist() == [15]


@pytest.mark.parametrize(
    "methods",
    [
        {"bc": {"steps_per_update": 10}, "maxent_irl": {}},
        pytest.param(
            {"dist_irl": {"head": "dqn", "steps_per_update": 100}}, marks=pytest.mark.slow
        ),
    ],
)
def test_trials_learn_the_last_step_and_carry_the_notes(saved, home, without_tune, methods):
    frame = SUCCESSES.assign(t=SUCCESSES.index, action=SUCCESSES.action.map({1: "S", 2: "E"}))
    demos = {"path": str(saved(frame[::-1])), "actions": ["w", "s", "e", "n"]}
    keys = {"env": LAKE.id, "env_config": LAKE.config, "evaluation": {"episodes": 2}}
    keys |= {"name": "ends", "algorithm": methods, "demos": demos, "stop": {"env_steps": 1000}}
    for trial in rayirl.run(keys).trials:
        assert trial.error is None
        assert trial.notes[0].startswith("The rows were reversed by the column 't'.")
        assert not any("left out" in note for note in trial.notes)
        assert trial.algorithm == "dist_irl" or trial.metrics["eval/return_mean"] == 1


def test_cloning_with_no_env_keeps_one_step_episodes_and_whole_prices(saved, home, without_tune):
    obs = np.random.default_rng(0).uniform(0, 1, 200)
    path = saved(pd.DataFrame({"obs": obs, "action": np.round(100 + 800 * obs), "done": True}))
    keys = {"name": "price", "algorithm": "bc", "demos": str(path), "stop": {"env_steps": 2000}}
    (trial,) = rayirl.run(keys).trials
    assert rayirl.load(trial.model).act(0.5) == pytest.approx([500], abs=5)
    assert any("count as continuous" in note for note in trial.notes)


@pytest.mark.slow
def test_a_trial_says_which_steps_its_reward_could_not_use(saved, home, without_tune):
    keys = {"name": "falls", "env": "CartPole-v1", "demos": str(saved(FALLS))}
    keys |= {"algorithm": ["airl", "gail"], "params": {"head": "dqn", "steps_per_update": 100}}
    trials = rayirl.run(keys | {"stop": {"env_steps": 600}, "evaluation": {"episodes": 2}}).trials
    assert [trial.error for trial in trials] == [None, None]
    left_out = {each.algorithm: any("left out" in note for note in each.notes) for each in trials}
    assert left_out == {"airl": True, "gail": False}
