"""Masks, joint actions, encoders, warm starts and metrics from `info`, in whole trials."""

import shutil
from pathlib import Path

import pytest
from commands import in_process, rayirl_cli
from paths import SUPPORT

import rayirl
from rayirl.errors import InputError
from rayirl.service.sweep import check

QUICK = {"hidden": [16], "warmup_steps": 200, "lr": 1e-2}
IMITATORS = ["bc", "dist_irl", "airl", "gcl", "gail"]

pytestmark = pytest.mark.usefixtures("without_tune", "home")


def experiment(name, env, algorithm="flow_dqn", **keys):
    given = {"name": name, "env": env if "-v" in env else f"users_envs:{env}"}
    given |= {"algorithm": algorithm, "stop": {"env_steps": 1500}, "evaluation": {"episodes": 20}}
    return given | ({"params": QUICK} if algorithm == "flow_dqn" else {}) | keys


def run(*arguments, **keys):
    trials = rayirl.run(experiment(*arguments, **keys), quiet=True).trials
    assert [trial.error for trial in trials] == [None] * len(trials)
    return trials


@pytest.mark.parametrize("source", ["info", "obs"])
def test_every_kind_of_algorithm_obeys_a_mask(source, tmp_path):
    """The env raises on an illegal action."""
    masked = {"env_config": {"source": source}, "action_mask": True}
    (expert,) = run("expert", "Vault", **masked)
    demos = tmp_path / "demos.csv"
    assert in_process("demos", "record", "expert", "--out", demos).returncode == 0
    params = {"gamma": 0.5, "hidden": [16], "lr": 1e-2}
    imitators = run("imitators", "Vault", IMITATORS, demos=str(demos), params=params, **masked)
    search = {"success_return": 1.2, "chains": 8, "max_policies": 4}
    run("set", "Vault", "cameo", params=search, stop={"env_steps": 5000}, **masked)

    assert imitators[0].metrics["eval/return_mean"] == expert.metrics["eval/return_mean"] > 5
    unknown = [t.algorithm for t in imitators if any("masks of the demo" in n for n in t.notes)]
    assert unknown == (IMITATORS[1:] if source == "info" else [])
    for name in ("expert", "imitators", "set#0"):
        played = in_process("evaluate", name, "--json")
        assert played.json and played.json["return_mean"] > 1, played.stderr
        assert rayirl.load(name).needs_mask


def test_exact_solutions_and_compiled_rollouts_obey_a_mask(tmp_path):
    taxi = {"action_mask": True, "evaluation": {"episodes": 2}}
    (trial,) = run("taxi", "Taxi-v3", params=QUICK | {"gamma": 0.9}, **taxi)
    assert 0 < trial.metrics["truth/w1"] < 20
    assert Path(trial.model).with_name("figures").joinpath("return_distributions.png").exists()
    demos = tmp_path / "demos.csv"
    in_process("demos", "record", "taxi", "--out", demos, "--episodes", 3)
    (maxent,) = run("maxent", "Taxi-v3", "maxent_irl", demos=str(demos), **taxi)
    assert maxent.metrics["irl/agreement"] > 0.5
    # An illegal pick-up or drop-off costs 10, so only a policy that obeys the mask gets -200.
    params = {"success_return": -200, "chains": 8, "max_policies": 2}
    (search,) = run("set", "Taxi-v3", "cameo", params=params, stop={"env_steps": 8000}, **taxi)
    assert search.metrics["search/return_mean"] >= -200


def test_joint_actions_are_recorded_cloned_and_searched(tmp_path):
    run("expert", "Knobs", stop={"env_steps": 3000})
    in_process("demos", "record", "expert", "--out", demos := tmp_path / "demos.csv")
    params = {"hidden": [16], "lr": 1e-2, "gamma": 0.5}
    clone, _ = run("imitators", "Knobs", ["bc", "gail"], demos=str(demos), params=params)
    assert clone.metrics["eval/return_mean"] == 2
    assert rayirl.load(clone.model).act([1, 6]).tolist() == [1, 6]
    run("set", "Knobs", "cameo", params={"success_return": 0.5, "chains": 8, "max_policies": 2})
    assert rayirl.load("set").act([0, 5]) in rayirl.load("set").env.make().action_space


def test_info_ranks_a_sweep_and_filters_a_policy_set():
    ranking = {"metric": "eval/info/cost", "mode": "min"}
    (trial,) = run("costs", "Errand", tune=ranking)
    assert (trial.metrics["eval/info/cost"], trial.metrics["eval/info/is_success"]) == (8, 0)
    played = in_process("evaluate", "costs", "--info", "spent=last", "--json").json
    assert (played["info/spent"], played["info/is_success"]) == (8, 0)

    params = {"success_return": 0, "descriptors": ["mean_action"], "chains": 16}
    run("set", "Errand", "cameo", params=params, evaluation={"info": ["cost"], "episodes": 2})
    rows = in_process("policies", "set", "--where", "is_success<1", "--json").json["policies"]
    assert [(row["return_mean"], row["cost"]) for row in rows] == [(4, 8), (3, 6), (2, 4), (1, 2)]


def test_a_key_that_never_appears_fails_only_its_trial():
    keys = {
        "env": {"grid": ["users_envs:Errand", "users_envs:Knobs"]},
        "evaluation": {"info": "cost"},
    }
    errand, knobs = rayirl.run(experiment("fuel", "Errand") | keys, quiet=True).trials
    assert errand.status == "finished"
    assert "never had the key 'cost'" in knobs.error


def test_an_encoder_beside_the_file_reaches_remote_processes(tmp_path, home):
    shutil.copy(SUPPORT / "users_envs.py", tmp_path / "beside_nets.py")
    (file := tmp_path / "own.yaml").write_text(
        "env: CartPole-v1\nalgorithm: qr_dqn\nparams: {encoder: 'beside_nets:Encoder'}\n"
        "stop: {env_steps: 1200}\nevaluation: {episodes: 2}\n"
        "resources: {cpus: 0.3, cpus_per_actor: 0.3, env_runners: 1, learners: 1}"
    )
    (trial,) = rayirl.run(file, quiet=True).trials
    assert (trial.error, trial.metrics["updates"]) == (None, 50)
    assert "cpu_seconds" not in trial.metrics  # That of the other processes is not known.
    assert in_process("evaluate", "own", "--episodes", 2).returncode == 0
    untrusted = in_process("evaluate", "own", "--env", "CartPole-v1")
    assert untrusted.returncode == 2 and "--trust" in untrusted.stderr
    assert in_process("evaluate", "own", "--env", "CartPole-v1", "--trust").returncode == 0
    with pytest.raises(InputError, match="name that class in params too"):
        check(experiment("warm", "CartPole-v1", "qr_dqn", init_from="own"))
    warm = ["name=warm", "init_from=own", "resources={}"]
    assert rayirl_cli("check", file, *(f"--set={each}" for each in warm), home=home).returncode == 0
    rayirl.run(file, warm, quiet=True)


def test_a_command_takes_a_space_of_the_users_own_class(tmp_path, home):
    """The env runs in a child process, which alone has imported its module."""
    (tmp_path / "dial.py").write_text(
        "from gymnasium import make, spaces\n"
        "class Dial(spaces.Discrete): ...\n"
        "def lake():\n"
        "    (env := make('FrozenLake-v1')).action_space = Dial(4)\n"
        "    return env\n"
    )
    (tmp_path / "log.csv").write_text("episode,obs,action,next_obs,terminated\n0,14,2,15,1\n")
    arguments = ["demos", "convert", "log.csv", "--env", "dial:lake", "--out", "log.parquet"]
    assert rayirl_cli(*arguments, home=home, cwd=tmp_path).returncode == 0


def test_warm_starts(tmp_path):
    (cold,) = run("cold", "Knobs", stop={"env_steps": 3000})
    assert 0 < cold.metrics["cpu_seconds"] < 60
    brief = {"init_from": "cold", "stop": {"env_steps": 100}, "params": {}}
    (warm,) = run("warm", "Knobs", **brief)
    assert (warm.params["hidden"], warm.metrics["eval/return_mean"]) == ([16], 2)
    assert not any("untrained" in note for note in warm.notes)
    ruinous = {
        "params": {"lr": 1, "warmup_steps": 0, "lr_final_share": 1},
        "evaluation": {"episodes": 100},
    }
    (ruined,) = run("ruined", "Knobs", **brief | ruinous)
    assert (ruined.metrics["model/env_steps"], ruined.metrics["eval/return_mean"]) == (0, 2)
    assert any("The model is that of init_from" in note for note in ruined.notes)
    for keys, message in [
        ({"params": {"hidden": [8]}}, r"params.hidden: the model of init_from has \[16\]"),
        ({"env_config": {"sizes": [2, 4]}}, "trained on other spaces"),
        ({"algorithm": "c51"}, "c51 cannot start from a flow_dqn model"),
        ({"init_from": "colt"}, "Did you mean 'cold'"),
    ]:
        with pytest.raises(InputError, match=message):
            check(experiment("bad", "Knobs") | brief | keys)

    shutil.rmtree(tmp_path / "runs/cold")  # The sweep keeps its own copy.
    resumed = rayirl.resume("warm", ["seeds=[0,1]", "stop.env_steps=200"], quiet=True)
    assert [trial.metrics["eval/return_mean"] for trial in resumed.trials] == [2, 2]


def test_a_warm_start_keeps_the_statistics_and_notes_another_scale():
    doors = {"env": "odd_envs:Doors", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]}
    cold = rayirl.run(experiment("cold", "Knobs") | doors, quiet=True).best
    changed = {"init_from": "cold", "env_config": {"prize": 1e-3, "offset": 0.1}}
    warm = rayirl.run(experiment("warm", "Knobs") | doors | changed, quiet=True).best
    assert rayirl.load(warm.model).env.statistics == rayirl.load(cold.model).env.statistics
    assert any("The returns are far smaller" in note for note in warm.notes)
    with pytest.raises(InputError, match="other Normalize wrappers"):
        check(experiment("bare", "Knobs") | doors | {"init_from": "cold", "wrappers": []})


def test_check_finds_an_illegal_demonstration(tmp_path):
    rows = "episode,obs,action,next_obs,terminated,truncated\n0,328,5,328,0,1\n"
    (demos := tmp_path / "mine.csv").write_text(rows)
    with pytest.raises(InputError, match=r"mine\.csv, episode 0.*mask forbids this action"):
        check(experiment("bad", "Taxi-v3", "bc", demos=str(demos), action_mask=True))


def test_clones_and_policy_sets_start_warm_too(tmp_path):
    params = {"success_return": 400, "chains": 16, "max_policies": 3}
    short = {"evaluation": {"episodes": 4}, "params": params}
    run("set", "CartPole-v1", "cameo", stop={"env_steps": 2e6}, **short)
    (warm,) = run("again", "CartPole-v1", "cameo", init_from="set", stop={"iterations": 1}, **short)
    assert warm.metrics["search/return_mean"] > 400

    in_process("demos", "record", "set#0", "--out", demos := tmp_path / "d.csv", "--episodes", 3)
    cloning = {"demos": str(demos), "evaluation": {"episodes": 2}}
    (first,) = run("clone", "CartPole-v1", "bc", stop={"updates": 300}, **cloning)
    (second,) = run("more", "CartPole-v1", "bc", init_from="clone", stop={"updates": 1}, **cloning)
    assert second.metrics["train/loss"] < 2 * first.metrics["train/loss"] < 0.69
