"""Trials train on users' logs, and report the notes that reading them produced."""

import numpy as np
import pandas as pd
import pytest
from loops import LAKE
from sample_demos import FALLS, SUCCESSES, save_log

import rayirl


@pytest.mark.parametrize(
    "algorithms",
    [
        {"bc": {"steps_per_update": 10}, "maxent_irl": {}},
        {"dist_irl": {"head": "dqn", "steps_per_update": 100}},
    ],
)
def test_trials_learn_the_last_step_and_carry_the_notes(tmp_path, home, without_tune, algorithms):
    frame = SUCCESSES.assign(t=SUCCESSES.index, action=SUCCESSES.action.map({1: "S", 2: "E"}))
    demos = {"path": str(save_log(frame[::-1], tmp_path)), "actions": ["w", "s", "e", "n"]}
    keys = {"env": LAKE.id, "env_config": LAKE.config, "evaluation": {"episodes": 2}}
    keys |= {"name": "ends", "algorithm": algorithms, "demos": demos, "stop": {"env_steps": 1000}}
    for trial in rayirl.run(keys).trials:
        assert trial.error is None
        assert trial.notes[0].startswith("The rows were reversed by the column 't'.")
        assert not any("left out" in note for note in trial.notes)
        assert trial.algorithm == "dist_irl" or trial.metrics["eval/return_mean"] == 1


def test_cloning_with_no_env_keeps_one_step_episodes_and_continuous_whole_actions(
    tmp_path, home, without_tune
):
    obs = np.random.default_rng(0).uniform(0, 1, 200)
    path = save_log(
        pd.DataFrame({"obs": obs, "action": np.round(100 + 800 * obs), "done": True}), tmp_path
    )
    keys = {"name": "price", "algorithm": "bc", "demos": str(path), "stop": {"env_steps": 2000}}
    (trial,) = rayirl.run(keys).trials
    assert rayirl.load(trial.model).act(0.5) == pytest.approx([500], abs=5)
    assert any("count as continuous" in note for note in trial.notes)


def test_a_trial_says_which_steps_its_reward_could_not_use(tmp_path, home, without_tune):
    keys = {"name": "falls", "env": "CartPole-v1", "demos": str(save_log(FALLS, tmp_path))}
    keys |= {"algorithm": ["airl", "gail"], "params": {"head": "dqn", "steps_per_update": 100}}
    trials = rayirl.run(keys | {"stop": {"env_steps": 600}, "evaluation": {"episodes": 2}}).trials
    assert [trial.error for trial in trials] == [None, None]
    left_out = {each.algorithm: any("left out" in note for note in each.notes) for each in trials}
    assert left_out == {"airl": True, "gail": False}
