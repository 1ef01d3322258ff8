"""Box actions in sweeps, in the commands, and in plain RLlib."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from box_envs import GLIDE, Aim, Glide, glide_demos
from commands import in_process
from PIL import Image

import rayirl
from rayirl.algorithms import DistIRLConfig, FlowSAC, FlowSACConfig, QRSACConfig
from rayirl.data.demos.table_files import write_table
from rayirl.service.records.record import SweepRecord

pytestmark = pytest.mark.usefixtures("local_ray", "home")
QUICK = {"hidden": [16], "warmup_steps": 300, "steps_per_update": 10, "evaluation_updates": 300}
gymnasium.register("Aim-v0", Aim, kwargs={"low": 10, "high": 50})
gymnasium.register("Glide-v0", Glide, max_episode_steps=20)


def trial(name, algorithm, env="box_envs:Aim", params=(), **keys):
    experiment = {"name": name, "algorithm": algorithm, "env": env, "params": QUICK | dict(params)}
    experiment |= {"stop": {"env_steps": 2000}, "evaluation": {"episodes": 5}} | keys
    (result,) = rayirl.run(experiment, quiet=True).trials
    assert result.status == "finished", result.error
    return result


def test_a_model_is_evaluated_watched_exported_and_trained_on(without_tune, tmp_path):
    first = trial("aim", "flow_sac", params={"encoder": "box_envs:Encoder", "lr": 0.02})
    assert first.metrics["eval/predicted_return"] == pytest.approx(1, abs=0.2)
    *rows, _ = SweepRecord.find("aim").trials[first.id].rows()
    assert "eval/cvar" in rows[0]["metrics"] and "eval/predicted_cvar" not in rows[0]["metrics"]
    assert in_process("evaluate", "aim", "--json").json["predicted_cvar"] < 1.2
    refused = in_process("evaluate", "aim", "--risk", "cvar")
    assert refused.returncode and "init_from" in refused.stderr
    for command, name in [("watch", "a.csv"), ("watch", "a.gif"), ("export", "a.onnx")]:
        done = in_process(command, "aim", "--out", tmp_path / name)
        assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "a.csv")["predicted_mean"][0] == pytest.approx(1, abs=0.2)
    assert Image.open(tmp_path / "a.gif").n_frames == 2
    params = {"risk": "cvar", "encoder": "box_envs:Encoder"}
    careful = trial("careful", "flow_sac", params=params, init_from="aim")
    assert careful.metrics["eval/return_mean"] > 0.9


def test_unfitted_returns_get_a_warning(without_tune):
    params = {"evaluation_updates": 1, "tau": 1e-4}
    result = trial("short", "sac", "Pendulum-v1", params, evaluation={"episodes": 50})
    assert any("Do not rely" in note and "evaluation_updates" in note for note in result.notes)


def test_from_demonstrations_to_a_reward_and_new_agents(without_tune, tmp_path):
    write_table(glide_demos(), path := tmp_path / "demos.csv")
    env = {"env": GLIDE.id, "env_config": GLIDE.config}
    learnt = trial("wish", "gail", demos=str(path), **env)
    assert np.isfinite([learnt.metrics[f"irl/{name}"] for name in ("log_likelihood", "epic")]).all()
    assert "eval/learnt_return" in trial("new", "qr_sac", reward_from="wish", **env).metrics
    assert trial("warm", "flow_sac", init_from="wish", **env).metrics["updates"]


def test_mujoco(without_tune):
    assert trial("hop", "flow_sac", "Hopper-v5").metrics["eval/return_mean"] > 0


def test_plain_rllib_resumes_exactly(tmp_path):
    config = FlowSACConfig().environment("Pendulum-v1").debugging(seed=0).training(**QUICK)
    algo = config.build_algo()
    algo.train(), algo.save_to_path(tmp_path), algo.train()
    (restored := FlowSAC.from_checkpoint(tmp_path)).train()
    np.testing.assert_equal(restored.get_model().stored(), algo.get_model().stored())


def test_rllibs_own_evaluation_does_not_rescale_actions():
    """The middle of the range scores 0.97, and the upper bound 0.72."""
    config = FlowSACConfig().environment("Aim-v0").debugging(seed=0).training(warmup_steps=5000)
    algo = config.evaluation(evaluation_interval=1, evaluation_duration=30).build_algo()
    assert algo.train()["evaluation"]["env_runners"]["episode_return_mean"] > 0.93


def test_inverse_rl_in_plain_rllib_takes_the_actor_critics_defaults():
    config = DistIRLConfig().environment("Glide-v0").training(demos=glide_demos(), **QUICK)
    (algo := config.training(batch_size=64).build_algo()).train()
    params = algo.get_model().params
    assert (params.head, params.n_step, params.batch_size) == ("flow_sac", 3, 64)


def test_remote_runners_and_two_learners_agree():
    config = QRSACConfig().environment("Pendulum-v1").training(**QUICK)
    config.env_runners(num_env_runners=2, num_cpus_per_env_runner=0.25)
    algo = config.learners(num_learners=2, num_cpus_per_learner=0.25).build_algo()
    try:
        algo.train()
        statuses = algo.learner_group.foreach_learner(lambda each: each.learner.status().weights)
        np.testing.assert_equal(*(each.get() for each in statuses))
        assert algo.get_model().returns([1, 0, 0]).mean < 0
    finally:
        algo.stop()
