"""The contract test, and what `check` says of a plug-in."""

import runpy

import plug_ins
import pytest
from paths import ROOT, STORED

import rayirl
from rayirl import InputError
from rayirl.service.clusters.shipping import shipment
from rayirl.service.sweep import check

LAKE = {"env": "FrozenLake-v1", "stop": {"env_steps": 500}}
REWARD = str(STORED / "sweep-1/0fc94c7c29-FrozenLake-v1-s0")
pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize(("env", "params"), [("CartPole-v1", {"decay": True}), ("Pendulum-v1", {})])
def test_stable_baselines3_keeps_the_contract(env, params):
    ppo = runpy.run_path(str(ROOT / "tune_configs/sb3_ppo.py"))["PPO"]
    rayirl.check_baseline(ppo, env, params | {"n_steps": 64, "n_epochs": 2}, env_steps=200)


def test_a_masked_algorithm_keeps_the_contract():
    rayirl.check_baseline(plug_ins.Masked, "Taxi-v3", action_mask=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NoRestore", r"lacks restore\(self, state\)"),
        ("NoSteps", r"must be callable as train\(self, env_steps\)"),
        ("NoSeed", r"needs __init__\(self, make_env, seed"),
        ("Idle", "took no step"),
        ("Unseeded", "with one seed differ in 'q'"),
        ("Explores", "other actions the second time"),
        ("OneAction", "one action for each observation"),
        ("OutOfRange", "99, outside its space of 0 to 5"),
        ("Objects", "'rng': Generator"),
        ("Ignores", "did not bring back 'q'"),
        ("Forgets", "acts differently once restored"),
        ("Forks", "only in the trial's process"),
        ("TrainsUnmasked", "took the illegal action"),
        ("ActsUnmasked", "its mask does not allow"),
    ],
)
def test_the_contract_names_each_fault(name, message):
    with pytest.raises(InputError, match=message):
        rayirl.check_baseline(getattr(plug_ins, name), "Taxi-v3", action_mask="masked" in name)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("Tabulr", {}, "algorithm: plug_ins has no 'Tabulr'. Did you mean 'Tabular'"),
        ("np", {}, "is not a class"),
        ("NoRestore", {}, "lacks restore"),
        ("NoGamma", {}, "params.size: .* requires this param"),
        ("NoGamma", {"reward_from": REWARD}, "reward_from: .* a param gamma"),
        ("Tabular", {"params": {"rolout": 2}}, "params.rolout: .* Did you mean 'rollout'"),
        ("Tabular", {"params": {"seed": 2}}, "params.seed: each trial supplies this"),
        ("Tabular", {"params": {"gamma": "high"}}, "params.gamma: should be a number"),
        ("Tabular", {"env": "CartPole-v1"}, r"building Tabular raised .*plug_ins.py, line"),
        ("Tabular", {"env": "Taxi-v3", "action_mask": True}, "action_mask: .* cannot use masks"),
        ("Tabular", {"init_from": REWARD}, "cannot start from a model"),
        ("Tabular", {"resources": {"env_runners": 1}}, "has no use for this"),
        ("Tabular", {"stop": {"updates": 5}}, "counts no gradient updates"),
    ],
)
def test_check_refuses(name, keys, message):
    with pytest.raises(InputError, match=message):
        check(LAKE | {"algorithm": f"plug_ins:{name}"} | keys)


def test_shared_params_go_to_every_algorithm():
    mixed = LAKE | {"algorithm": ["dqn", "plug_ins:Tabular", "rllib_ppo"]}
    plan = check(mixed | {"params": {"lr": 0.25}, "resources": {"env_runners": 1}})
    assert [trial.params["lr"] for trial in plan.trials] == [0.25] * 3
    assert plan.trials[1].params == {"gamma": 0.9, "lr": 0.25, "rollout": 1, "schedule_steps": 500}
    assert "plug_ins:Tabular has no use for resources.env_runners, and runs without." in plan.notes
    with pytest.raises(InputError, match=r"Tabular has no such param.*Every algorithm gets"):
        check(mixed | {"params": {"hidden": [8]}})


def test_an_entry_point_is_recorded_as_its_class(tmp_path, monkeypatch):
    (package := tmp_path / "tables-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: tables\nVersion: 1\n")
    entries = "[rayirl.algorithms]\ntabular = plug_ins:Tabular\nmodule = plug_ins\n"
    (package / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    trial = check(LAKE | {"algorithm": ["tabular", "dqn"]}).trials[0]
    assert (trial.algorithm, trial.swept) == ("plug_ins:Tabular", {"algorithm": "tabular"})
    for algorithm, message in [
        ("tabulr", "Did you mean 'tabular'"),
        ("module", "must name a class"),
        (["tabular", "plug_ins:Tabular"], "are one class"),
        ({"tabular": {"rate": 1}}, r"algorithm\.tabular\.rate"),
    ]:
        with pytest.raises(InputError, match=message):
            check(LAKE | {"algorithm": algorithm})


def test_its_module_is_shipped_to_a_cluster():
    plan = check(ROOT / "tune_configs/baselines_cartpole.yaml")
    with shipment(plan.experiment.runtime, plan.trials, print) as runtime_env:
        assert (ROOT / runtime_env["working_dir"] / "sb3_ppo.py").is_file()
