"""Episode CVaR, fitted risk levels, tasks and explanations, in sweeps and in the commands."""

import json
from dataclasses import replace

import pytest
from choices import BETS, STATIONS, attendant, gambler
from commands import in_process, rayirl_cli
from loops import LAKE, POLE, demonstrate
from paths import ROOT
from PIL import Image

import rayirl
from rayirl.data.demos.table_files import write_table
from rayirl.errors import InputError
from rayirl.service.experiments.source import Source
from rayirl.service.running.plan import make_plan

pytestmark = pytest.mark.usefixtures("local_ray", "home")
QUICK = {"hidden": [16], "gamma": 0.9, "warmup_steps": 100}
SUPPORT = {"py_modules": [str(ROOT / "tests/support/choices.py")]}


def experiment(**keys):
    given = {"name": "own", "algorithm": "dist_irl", "env": LAKE.id, "stop": {"env_steps": 600}}
    given |= {"evaluation": {"episodes": 5}} | keys
    return given | {"params": QUICK | keys.get("params", {})}


def run(**keys):
    result = rayirl.run(experiment(**keys), quiet=True)
    assert [trial.error for trial in result.trials if trial.status != "finished"] == []
    return result


def saved(demos, path):
    write_table(demos, path)
    return str(path)


@pytest.fixture
def tasks(tmp_path):
    envs = [LAKE, LAKE.with_config({"is_slippery": True})]
    files = [saved(demonstrate(env), tmp_path / f"{n}.csv") for n, env in enumerate(envs)]
    return [{"env_config": env.config, "demos": x} for env, x in zip(envs, files, strict=True)]


def test_a_model_with_memory_is_evaluated_watched_and_recorded(tmp_path):
    params = {"risk": "episode_cvar", "risk_level": 0.75, "gamma": 1}
    keys = {"algorithm": "flow_dqn", "env": "rayirl/CoinThenGamble-v0", "params": params}
    (trial,) = run(**keys, tune={"metric": "truth/cvar"}).trials
    assert trial.metrics["truth/optimal_cvar"] == pytest.approx(8)
    assert in_process("evaluate", "own", "--json").json["cvar_level"] == 0.75
    assert in_process("watch", "own", "--out", tmp_path / "steps.csv").returncode == 0
    recorded = in_process("demos", "record", "own", "--epsilon=0.1", "-o", tmp_path / "log.csv")
    assert recorded.returncode == 0
    assert "start_episode" in in_process("export", "own", "--out", tmp_path / "a.onnx").stderr
    with pytest.raises(InputError, match="network of its own"):
        run(**keys | {"params": {}}, name="warm", init_from="own")


def test_a_known_reward_gives_a_level_that_the_model_keeps(tmp_path):
    keys = {"env": BETS.id, "runtime": SUPPORT, "demos": saved(gambler(0.5), tmp_path / "a.csv")}
    (trial,) = run(**keys, params={"objective": "known"}).trials
    low, level, high = (trial.metrics[f"irl/risk_level{end}"] for end in ("_low", "", "_high"))
    assert 0.4 < low < level < high < 0.6
    model = rayirl.load("own")
    assert (model.params.risk, model.params.risk_level, model.learnt_reward) == (
        "cvar",
        level,
        None,
    )
    assert run(**keys, params={"objective": "known"}, name="warm", init_from="own").best


def test_tasks_share_a_reward_and_are_extended_explained_reported_and_rerun(tasks, home, tmp_path):
    (file := tmp_path / "own.yaml").write_text(json.dumps(experiment(tasks=tasks, seeds=[0, 1])))
    done = rayirl_cli("run", file, home=home)
    assert done.returncode == 0 and "rayirl explain own" in done.stdout + done.stderr
    first = rayirl.resume("own", ["stop.env_steps=1100"], quiet=True).trials[0]
    assert (first.metrics["env_steps"], first.resumed_from) == (1100, 600)
    assert first.metrics["task_0/irl/replanned_return"] == first.metrics["irl/replanned_return"]
    assert first.metrics["task_1/irl/replanned_return"] > 0.5
    found = rayirl_cli("explain", "own", "--json", "--figure", tmp_path / "a.png", home=home).json
    (feature,) = found["features"]
    assert found["seeds"] == 2 and feature["low"] < feature["effect"] < feature["high"]
    assert found["endings"][0]["state"] == {"observation": 15} and Image.open(tmp_path / "a.png")
    assert in_process("report", "own", "--out", tmp_path / "report").returncode == 0
    assert "The reward, over all seeds" in (tmp_path / "report/report.html").read_text()
    (again, *_) = make_plan(Source.of(tmp_path / "report/best.yaml", ())).trials
    assert [task.env.config for task in again.tasks] == [task["env_config"] for task in tasks]


def test_a_prior_over_rewards_is_resumed_and_adapted(tasks):
    params = {"context_size": 2, "reward_hidden": [8]}
    run(algorithm="meta_irl", tasks=tasks, params=params)
    (trial,) = rayirl.resume("own", ["stop.env_steps=1100"], quiet=True).trials
    assert trial.resumed_from == 600 and "prior" not in str(trial.notes)
    keys = {"name": "new", "algorithm": "meta_irl", "init_from": "own", **tasks[0]}
    (adapted,) = run(**keys).trials
    assert adapted.metrics["irl/replanned_return"] == 1
    before, after = (rayirl.load(name).reward.prior for name in ("own", "new"))
    assert before["directions"].shape == (2, 18 * 8 + 9) and before["directions"].any()
    assert all((before[name] == after[name]).all() for name in before)
    with pytest.raises(InputError, match="has 2 here"):
        run(**keys, params={"context_size": 3})


def test_a_reward_of_some_features_is_learnt_without_actions(tmp_path):
    demos = saved(replace(attendant(), has_actions=False), tmp_path / "states.csv")
    keys = {"env": STATIONS.id, "runtime": SUPPORT, "demos": demos}
    (trial,) = run(**keys, params={"reward_features": ["Fuel", 1]}).trials
    assert "irl/log_likelihood" not in trial.metrics
    effects = {
        x["name"]: x["effect"] for x in in_process("explain", "own", "--json").json["features"]
    }
    assert effects["weather"] == 0 and effects["fuel"] and effects["water"]
    assert "The best states" in in_process("explain", "own").stdout


def test_a_released_model_is_explained_on_its_own_episodes():
    model = next(
        path.parent
        for path in (ROOT / "tests/stored/sweep-1").rglob("model.json")
        if json.loads(path.read_text())["algorithm"] == "dist_irl"
    )
    found = in_process("explain", model, "--json").json
    assert found["features"] and "keeps no demonstrated steps" in found["notes"][0]


def test_bad_input_names_its_cause(tasks, tmp_path):
    calm, slippery = tasks
    states = saved(replace(demonstrate(LAKE), has_actions=False), tmp_path / "states.csv")
    pole = {"env": POLE.id, "demos": saved(demonstrate(POLE), tmp_path / "pole.csv")}
    big, fit = slippery | {"env_config": {"map_name": "8x8"}}, {"risk_level": "fit"}
    for keys, message in [
        ({"tasks": [calm, big]}, r"tasks.1.*observation space is Discrete\(64\)"),
        ({"tasks": [calm, slippery | {"demos": "none.csv"}]}, "tasks.1.*demos"),
        ({"tasks": [calm, calm | {"env_config": {"wnd": 1}}]}, "tasks.1.*wnd"),
        ({"tasks": [calm | {"demos": {"grid": ["a", "b"]}}]}, "cannot be swept"),
        ({"tasks": tasks, "demos": states}, "Remove this key"),
        ({"tasks": tasks, "algorithm": "dqn"}, "takes none"),
        ({"tasks": tasks[::-1], "params": fit}, "takes one env"),
        (calm | {"params": {"reward_features": ["observaton"]}}, "Did you mean 'observation'"),
        (calm | {"params": {"reward_features": [0.5]}}, "a name or an index"),
        (calm | {"params": fit}, "is deterministic"),
        (pole | {"params": {"objective": "known"}}, "is deterministic"),
        (slippery | {"params": fit | {"head": "dqn"}}, "only a mean"),
        (slippery | {"params": fit | {"risk": "wang"}}, "only the level of cvar"),
        (slippery | {"params": {"risk_level": "fitt"}}, "a number, or fit"),
        (
            slippery | {"params": {"objective": "known", "risk_level": 1, "risk": "cvar"}},
            "Write fit",
        ),
        ({"algorithm": "dqn", "params": fit}, "head other than dqn"),
        ({"demos": states, "params": fit}, "fit needs actions"),
        ({"demos": states, "algorithm": "gail"}, "gail needs actions"),
        ({"demos": states, "tune": {"metric": "irl/agreement"}}, "needs actions"),
        ({"dataset": states, "algorithm": "dqn", "stop": {"updates": 9}}, "dataset needs actions"),
    ]:
        with pytest.raises(InputError, match=message):
            make_plan(Source.of(experiment(**keys), ()))
    both = experiment(tasks=tasks, algorithm=["dist_irl", "gail"])
    assert "gail trains on the first task alone." in make_plan(Source.of(both, ())).notes


def test_a_sweep_that_a_clone_leads_is_explained_by_its_best_reward(tasks):
    methods = {"dist_irl": {"warmup_steps": 600}, "bc": {}}
    keys = experiment(algorithm=methods, **tasks[0]) | {"params": {}}
    best = rayirl.run(keys, quiet=True).best
    assert best.algorithm == "bc" and in_process("explain", "own", "--json").json["seeds"] == 1
    assert "has no learnt reward" in in_process("explain", best.model).stderr
