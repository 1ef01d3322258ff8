"""Datasets in sweeps and in the commands."""

import json
from functools import partial

import mlflow
import numpy as np
import pytest
from commands import assert_mirrored, in_process, rayirl_cli
from logs import always, offline_plan, training_of, write_log
from loops import POLE
from PIL import Image

import rayirl
from rayirl.core.training import Budget
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.evaluation.off_policy import UNCOVERED

pytestmark = pytest.mark.usefixtures("local_ray", "home")
QUICK = {"hidden": [16], "evaluation_updates": 100, "gamma": 0.9}
PENDULUM = EnvSpec(id="Pendulum-v1")


@pytest.fixture
def pole_log(tmp_path):
    return write_log(always(POLE, 0), 60, tmp_path / "pole.csv", epsilon=1)


def run(name, algorithm, **keys):
    experiment = {"name": name, "algorithm": algorithm, "params": QUICK, "stop": {"updates": 300}}
    result = rayirl.run(experiment | {"evaluation": {"episodes": 5}} | keys, quiet=True)
    assert [trial.error for trial in result.trials if trial.status != "finished"] == []
    return result


def test_a_sweep_with_no_env_is_ranked_mirrored_extended_reported_and_rerun(
    pole_log, home, tmp_path
):
    result = run("logs", ["flow_dqn", "bc"], dataset=pole_log)
    assert result.metric == "ope/value_low"
    for trial in result.trials:
        low, value, high = (trial.metrics[f"ope/value{end}"] for end in ("_low", "", "_high"))
        assert low < value < high and trial.metrics["ope/coverage"] > 0.9
    (tmp_path / "pole.csv").unlink()
    first = rayirl.resume("logs", ["stop.updates=1200"], quiet=True).trials[0]
    assert (first.metrics["env_steps"], first.metrics["updates"], first.resumed_from) == (
        0,
        1200,
        300,
    )
    client = mlflow.MlflowClient(f"sqlite:///{home}/mlflow.db")
    assert_mirrored(logged := client.get_run(first.mlflow_run_id), first.metrics)
    assert [each.step for each in client.get_metric_history(first.mlflow_run_id, "updates")] == [
        300,
        1200,
    ]
    assert len(logged.inputs.dataset_inputs) == 1
    assert in_process("report", "logs", "--out", tmp_path / "report").returncode == 0
    assert "against updates" in (tmp_path / "report/report.html").read_text().replace(
        "env steps, or ", ""
    )
    assert in_process("check", tmp_path / "report/best.yaml").returncode == 0


@pytest.mark.parametrize("algorithm", ["dqn", "c51", "iqn", "sac"])
def test_a_model_predicts_by_its_evaluation_and_is_exported_and_fine_tuned(
    algorithm, without_tune, tmp_path
):
    env = PENDULUM if algorithm == "sac" else POLE
    path = write_log(
        always(env, [0] if env is PENDULUM else 0), 20, tmp_path / "log.parquet", epsilon=1
    )
    model, obs = (
        rayirl.load(run("logs", algorithm, dataset=path).best.model),
        env.make().reset(seed=0)[0],
    )
    assert model.is_distributional and model.predictor is not model.network
    z = model.returns(obs, model.act(obs))
    assert z.cvar(0.1) < z.mean
    assert (done := in_process("export", "logs", "--out", tmp_path / "a.onnx")).returncode == 0, (
        done.stderr
    )
    assert in_process("evaluate", "logs", "--env", env.id, "--episodes=3", "--json").json[
        "predicted_cvar"
    ]
    online = run("online", algorithm, env=env.id, init_from="logs", stop={"env_steps": 1100}).best
    assert online.metrics["updates"] and "ope/value" not in online.metrics


def test_an_env_only_evaluates(pole_log, without_tune):
    with_env, without = (
        run("a", "flow_dqn", dataset=pole_log, env=POLE.id).best,
        run("b", "flow_dqn", dataset=pole_log).best,
    )
    assert with_env.metrics["eval/return_mean"] > 0 and with_env.metrics["env_steps"] == 0
    assert with_env.metrics["ope/value"] == without.metrics["ope/value"]


def test_inverse_rl_gives_a_reward_that_an_env_can_use(pole_log, without_tune):
    learnt = run("wish", "dist_irl", dataset=pole_log, demos={"path": pole_log, "episodes": 3}).best
    assert {"irl/log_likelihood", "ope/value"} <= learnt.metrics.keys()
    new = run("new", "dqn", env=POLE.id, reward_from="wish", stop={"env_steps": 100}).best
    assert "eval/learnt_return" in new.metrics


def test_any_model_is_evaluated_on_a_log(pole_log, without_tune, tmp_path):
    run(
        "clone",
        "bc",
        demos=write_log(always(POLE, 1), 5, tmp_path / "right.csv"),
        env=POLE.id,
        params={},
    )
    quick = "--updates", 300, "--gamma", 0.9, "--json"
    figure = tmp_path / "returns.png"
    found = in_process("evaluate", "clone", "--dataset", pole_log, "--figure", figure, *quick).json
    assert found["value"] == pytest.approx((1 - 0.9**9.4) / 0.1, rel=0.1)  # It falls in 9.4 steps.
    assert found["cvar"] < found["value"] < found["value_high"] and found["coverage"] > 0.9
    assert Image.open(figure).width > 500
    left = write_log(always(POLE, 0), 20, tmp_path / "left.csv")
    assert UNCOVERED in in_process("evaluate", "clone", "--dataset", left, *quick).json["notes"]
    other = write_log(always(PENDULUM, [0]), 2, tmp_path / "other.csv")
    for arguments, message in [
        (("--dataset", other), "has shape (3,), not (4,)"),
        (("--dataset", pole_log, "--env", POLE.id), "no effect with --dataset"),
        (("--dataset", pole_log, "--episodes", 5), "--episodes plays an env"),
        (("--gamma", 0), "no effect without --dataset"),
    ]:
        refused = in_process("evaluate", "clone", *arguments)
        assert refused.returncode and message in refused.stderr
    noisy = in_process(
        "demos", "record", "clone", "--epsilon=0.5", "--episodes=50", "-o", tmp_path / "noisy.csv"
    )
    assert noisy.returncode == 0
    assert rayirl.read_demos(tmp_path / "noisy.csv").action.mean() == pytest.approx(0.75, abs=0.06)


def test_a_warm_start_needs_the_spaces_that_were_inferred(without_tune, tmp_path):
    run("narrow", "sac", dataset=write_log(always(PENDULUM, [0]), 6, tmp_path / "log.csv", std=0.1))
    with pytest.raises(InputError, match="`env:` beside `dataset:`"):
        run("online", "sac", env=PENDULUM.id, init_from="narrow")


@pytest.mark.parametrize("algorithm", ["flow_dqn", "dist_irl"])
def test_a_checkpoint_resumes_exactly(algorithm, pole_log, tmp_path):
    demos = {"demos": pole_log} if algorithm == "dist_irl" else {}
    plan = offline_plan(pole_log, algorithm, 300, params=QUICK, **demos)
    first, second = training_of(plan, tmp_path), training_of(plan, tmp_path)
    first.step(Budget(updates=128))
    second.restore(first.state())
    assert first.step(Budget(updates=300)) == second.step(Budget(updates=300))
    np.testing.assert_equal(first.loop.status.weights, second.loop.status.weights)


def test_an_online_trial_whose_predictions_are_off_gets_a_fitted_critic(without_tune):
    """With no update of its target network, Q-learning sees one step of a return near 7."""
    params = {"gamma": 0.9, "hidden": [32], "target_every": 10**6, "evaluation_updates": 1000}
    keys = {"env": POLE.id, "params": params, "stop": {"env_steps": 5000}}
    trial = run("slow", "flow_dqn", **keys, evaluation={"episodes": 50}).best
    real, predicted = (trial.metrics[f"eval/{x}_return"] for x in ("discounted", "predicted"))
    assert predicted == pytest.approx(real, rel=0.2) and rayirl.load(trial.model).critic


def test_the_real_command_keeps_the_copy_that_its_child_made_and_leaves_none_behind(
    pole_log, tmp_path
):
    (scratch := tmp_path / "scratch").mkdir()
    experiment = {"algorithm": "dqn", "dataset": pole_log, "params": QUICK, "stop": {"updates": 9}}
    (file := tmp_path / "real.yaml").write_text(json.dumps(experiment))
    cli = partial(rayirl_cli, home=tmp_path / "own")
    assert cli("check", file, TMPDIR=str(scratch)).returncode == 0
    assert cli(
        "check",
        file,
        "--set",
        "params.holdout=0.2",
        "--set",
        "algorithm=flow_sac",
        TMPDIR=str(scratch),
    ).returncode
    assert not list(scratch.rglob("*.parquet"))
    assert cli("run", file).returncode == 0
