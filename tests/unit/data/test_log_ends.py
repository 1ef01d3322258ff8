"""A terminal step with no next observation stays terminal, wherever an algorithm can use it."""

import numpy as np
import pandas as pd
import pytest
from commands import in_process
from sample_demos import FALLS, SUCCESSES, TO_THE_GOAL, save_log

from rayirl import InputError, read_demos
from rayirl.data.demos.table_files import write_table
from rayirl.envs.spec import EnvSpec
from rayirl.irl.demo_params import CloningParams
from rayirl.irl.metrics import IRLMetrics


def expert_transitions(demos, env_spec):
    return IRLMetrics(demos, CloningParams(holdout=0), env_spec, {}, None).demonstrated


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("flag", ["terminated", "done"])
def test_successes_are_counted_converted_and_read_back(tmp_path, suffix, flag):
    path = save_log(SUCCESSES.rename(columns={"terminated": flag})[:-2], tmp_path)
    out = path.with_name(f"out{suffix}")
    for arguments in (["inspect", path], ["convert", path, "--out", out], ["inspect", out]):
        found = in_process("demos", *arguments, "--json").json
        assert [found[key] for key in ("terminated", "truncated", "steps")] == [11, 1, 69]
        assert "11 terminal steps have no next observation" in found["notes"][-1]
    np.testing.assert_equal(read_demos(out).columns(), read_demos(path).columns())
    np.testing.assert_equal(read_demos(out).columns()["next_obs"][:6], [4, 8, 9, 13, 14, np.nan])


def test_one_flag_at_the_time_limit_is_a_time_out(tmp_path):
    frame = pd.concat([TO_THE_GOAL, TO_THE_GOAL[2:]]).rename(columns={"terminated": "done"})
    demos = read_demos({"path": save_log(frame, tmp_path), "time_limit": 6})
    assert (demos.lengths.tolist(), demos.returns.tolist()) == ([5, 4], [1, 1])
    assert demos.terminated[demos.last_steps].tolist() == [False, True]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_next_obs_of_none_and_episodes_of_one_step(tmp_path, suffix):
    cells = {"obs": ["[1, 2]", "[3, 4]"], "next_obs": ["[3, 4]", "None"], "terminated": [0, 1]}
    path = save_log(pd.DataFrame(cells).assign(action=0), tmp_path)
    assert read_demos(path).has_next_obs.tolist() == [True, False]
    write_table(
        read_demos(save_log(FALLS.assign(terminated=1), tmp_path)), path := path.with_suffix(suffix)
    )
    demos = read_demos(path)
    assert (demos.terminated.sum(), demos.has_next_obs.sum()) == (6, 0)
    with pytest.raises(InputError, match="no step has one"):
        expert_transitions(demos, None).for_reward("next_obs", np.zeros(6, bool))


def test_an_empty_next_obs_within_an_episode_is_refused(tmp_path):
    with pytest.raises(InputError, match="row 2: next_obs is empty"):
        read_demos(save_log(TO_THE_GOAL.assign(next_obs=[None, 8, 9, 13, 14, 15]), tmp_path))


def test_only_a_reward_of_the_next_observation_leaves_those_steps_out(tmp_path):
    expert = expert_transitions(read_demos(save_log(FALLS, tmp_path)), EnvSpec(id="CartPole-v1"))
    none = np.zeros(6, bool)
    assert expert.for_reward("obs_action", none).terminated.tolist() == [0, 0, 1] * 2
    assert expert.for_reward("next_obs", none).terminated.tolist() == [0, 0] * 2
    assert not expert.notes("obs_action")
    assert "2 terminal steps that have none were left out" in expert.notes("next_obs")[0]


def test_a_transition_table_gives_the_terminal_state_if_only_one_fits(tmp_path):
    """From cell 6 of FrozenLake, the agent may slip into the hole on either side."""
    frame = pd.DataFrame({"obs": [14, 6, 0], "action": [2, 1, 1], "terminated": True})
    expert = expert_transitions(read_demos(save_log(frame, tmp_path)), EnvSpec(id="FrozenLake-v1"))
    assert expert.has_next_obs.tolist() == [True, False, False]
    assert expert.steps.next_obs[0].tolist() == [15]
