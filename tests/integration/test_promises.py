"""What a release made public, or stored, still works.

`stored/` holds files as earlier releases wrote them, and is only ever added to. After adding to
what is public, run this file as a script to record it.
"""

import inspect
import json
import pickle
import shutil
import subprocess
import sys
import warnings
from importlib import import_module

import numpy as np
import pytest
import typer.main
from commands import in_process
from loops import learner_of, q_loop
from paths import ROOT, STORED

import rayirl
from rayirl.cli.main import app
from rayirl.core.catalogue import ALGORITHMS
from rayirl.data.stored_dataset import StoredDataset
from rayirl.errors import ResultWarning
from rayirl.io import storage
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.privacy import environment

SWEEP, PUBLIC = STORED / "sweep-1", STORED / "public.txt"
ANSWERS = json.loads((STORED / "answers.json").read_text())
ELSEWHERE = ["cameo.CompiledStep", "envs.extras.Atari", "envs.grids.RowCol"]
ELSEWHERE += ["envs.wrappers.BoundAction"]
MODELS = {
    "agents.model.ReturnModel": "act act_batch returns returns_batch start_episode with_risk save",
    "core.model.Actor": "act",
    "returns.distribution.ReturnDistribution": "cvar",
    "cameo.model.PolicySet": "act act_batch save",
    "c2m.model.ClusterModel": "cluster score save",
    "envs.learnt_reward.Reward": "__call__",
}


def find(name):
    module, _, attribute = f"rayirl.{name}".rpartition(".")
    return getattr(import_module(module), attribute)


def parameters(name, function):
    """With their places, since callers may pass them in order."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "*" if each.kind == each.KEYWORD_ONLY else place
        yield f"{name}({where}: {each.name}{'=' * (each.default is not each.empty)})"


def python_names():
    for name in [*rayirl.__all__, *ELSEWHERE]:
        yield f"rayirl.{name}"
        found = find(name)
        if callable(found) and not (inspect.isclass(found) and issubclass(found, Exception)):
            yield from parameters(f"rayirl.{name}", found)
    yield from (f"rayirl.algorithms.{name}" for name in import_module("rayirl.algorithms").__all__)
    for kind, methods in MODELS.items():
        for method in methods.split():
            yield from parameters(f"{kind.split('.')[-1]}.{method}", getattr(find(kind), method))


def flags(command, words="rayirl"):
    for option in command.params:
        yield from (f"{words} {flag}" for flag in option.opts if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield f"{words} {name}"
            yield from flags(inner, f"{words} {name}")


def experiment_keys():
    for key, field in Experiment.model_fields.items():
        yield f"file: {key}"
        yield from (f"file: {key}.{each}" for each in getattr(field.annotation, "model_fields", ()))
    for name, method in ALGORITHMS.items():
        yield f"params: {name}: {' '.join(sorted(method.params.model_fields))}"
        yield f"scores: {name}: {' '.join(sorted(method.scores))}"


def json_keys(scratch):
    def keys(value, path):
        if isinstance(value, list) and value:
            yield from keys(value[0], f"{path}[]")
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield f"{path}.{key}"
            if isinstance(inner, list) or key == "files":
                yield from keys(inner, f"{path}.{key}")

    commands = {
        "list": ["list", STORED],
        "run": ["list", SWEEP],
        "check": ["check", ROOT / "tune_configs/cartpole.yaml"],
        "report": ["report", SWEEP, "--out", scratch],
        "evaluate": ["evaluate", SWEEP, "--episodes=1"],
        "evaluate --dataset": [
            "evaluate",
            STORED / "model-2",
            "--updates=1",
            "--dataset",
            STORED / "dataset-1",
        ],
        "policies": ["policies", SWEEP / ANSWERS["cameo"]["trial"]],
        "demos": ["demos", "inspect", STORED / "demos-1.parquet"],
        "c2m": ["c2m", STORED / "demos-1.parquet", "--score=action"],
    }
    for name, arguments in commands.items():
        yield from keys(in_process(*arguments, "--json").json, f"json: {name}")


def public(scratch):
    return [
        *python_names(),
        *flags(typer.main.get_command(app)),
        *experiment_keys(),
        *json_keys(scratch),
    ]


def promises(lines):
    """A line of `params` or `scores` lists many."""
    listed = [line.rpartition(": ") for line in lines if line.startswith(("params", "scores"))]
    single = {line for line in lines if not line.startswith(("params", "scores"))}
    return single | {f"{of}: {word}" for of, _, words in listed for word in words.split()}


def test_what_was_public_still_is(tmp_path):
    assert promises(PUBLIC.read_text().splitlines()) - promises(public(tmp_path)) == set()


@pytest.mark.parametrize("algorithm", ANSWERS)
def test_stored_models_answer_as_they_did(algorithm):
    known = ANSWERS[algorithm]
    model = rayirl.load(SWEEP / known["trial"])
    assert [model.act(state) for state in range(16)] == known["actions"]
    if "cvar" in known:
        assert model.returns(14).cvar(0.5).tolist() == pytest.approx(
            known["cvar"], rel=1e-3, abs=1e-9
        )
    if "reward" in known:
        assert model.reward(14, 2, 15, True) == pytest.approx(known["reward"], rel=1e-4)


def test_a_flow_of_format_2_and_its_checkpoint():
    loop = q_loop("FrozenLake-v1", hidden=(8,), buffer_size=100)
    (learner := learner_of(loop)).restore(
        storage.read_checkpoint(STORED / "checkpoint-2.safetensors")["agent"]
    )
    for model in (rayirl.load(STORED / "model-2"), loop.model(learner.status().weights)):
        known = [-0.026857, 0.000023, -0.026920, 0.030749]
        assert model.returns(14).cvar(0.5).tolist() == pytest.approx(known, abs=1e-5)


def test_an_actor_critic_and_its_reward_of_format_2():
    model = rayirl.load(STORED / "model-2-box")
    answers = model.act([0.2])[0], model.returns([0.2], [1]).cvar(0.5).item()
    reward = model.reward([0.2], [1], [0.3], False)
    assert [*answers, reward] == pytest.approx([0.10509, -0.57973, 0.00207], rel=1e-3, abs=1e-5)


def test_a_prior_over_rewards_of_format_2():
    reward = rayirl.load(STORED / "model-2-meta").reward
    assert reward(14, 2, 15, True) == pytest.approx(0.43518, rel=1e-3)
    assert reward.prior["directions"].shape == (1, 18 * 4 + 5)


def test_a_distilled_policy_of_format_2():
    model = rayirl.load(STORED / "model-2-dagger")
    assert model.act_batch([[0, 0, 0.1, 0.5], [0, 0, -0.1, -0.5]]) == [1, 0]


def test_an_offline_model_and_its_dataset():
    model = rayirl.load(STORED / "model-2-offline")
    assert model.returns(14).mean.tolist() == pytest.approx(
        [0.0756, 0.40728, 0.09057, 0.17405], rel=1e-3
    )
    dataset = StoredDataset.open(str(STORED / "dataset-1")).load(None)
    assert (len(dataset), len(dataset.ends), dataset.reward.sum()) == (989, 30, 9)


def test_a_flow_of_format_1_keeps_its_meaning_when_saved_again(tmp_path):
    known = ANSWERS["flow_dqn"]
    rayirl.load(SWEEP / known["trial"]).save(tmp_path)
    cvar = rayirl.load(tmp_path).returns(14).cvar(0.5)
    assert cvar.tolist() == pytest.approx(known["cvar"], rel=1e-3)


def test_stored_demonstrations_and_clustering_models():
    summary = rayirl.read_demos(STORED / "demos-1.parquet").summary()
    assert (summary["episodes"], summary["steps"]) == (10, 248)
    table = [[x, 50 * (n % 2)] for n, x in enumerate([*range(20), *range(90, 105)])]
    assert rayirl.load(STORED / "c2m-1").cluster(table).tolist() == [0] * 20 + [1] * 15


def test_a_stored_sweep_trains_on_from_its_checkpoints(without_tune, home):
    shutil.copytree(SWEEP, home / "sweep-1")
    trials = rayirl.resume("sweep-1", ["stop.env_steps=1200"], quiet=True).trials
    assert {(t.status, t.resumed_from >= 1000, t.metrics["env_steps"] >= 1200) for t in trials} == {
        ("finished", True, True)
    }


@pytest.mark.parametrize("algorithm", ["flow_dqn", "dist_irl"])
def test_a_checkpoint_of_plain_rllib_restores_and_trains_on(local_ray, algorithm, monkeypatch):
    from ray.rllib.algorithms import Algorithm

    monkeypatch.chdir(STORED)  # The checkpoint names its demonstrations by a relative path.
    known = json.loads((STORED / "rllib-1/answers.json").read_text())[algorithm]
    algo = Algorithm.from_checkpoint(STORED / "rllib-1" / algorithm)
    cvar = algo.get_model().returns(known["obs"]).cvar(0.5)
    assert cvar.tolist() == pytest.approx(known["cvar"], rel=1e-3)
    scales = [each.network.max_abs_return for each in (algo.get_module(), algo.get_model())]
    assert scales[0] == pytest.approx(scales[1])
    result = algo.train()["learners"]["default_policy"]
    assert result["num_updates_lifetime"] == known["updates"] + 100


def test_such_a_checkpoint_unpickles_before_rayirl_is_imported():
    file = STORED / "rllib-1/dist_irl/class_and_ctor_args.pkl"
    script = f"import pickle; print(pickle.load(open('{file}', 'rb'))['class'].__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "DistIRL\n"


def test_demonstrations_in_such_a_checkpoint_unpickle():
    """A config holds them if it was given the result of `read_demos` in place of a path."""
    old = pickle.loads((STORED / "rllib-1/demonstrations.pkl").read_bytes())
    new = rayirl.read_demos(STORED / "demos-1.parquet")
    np.testing.assert_equal(rayirl.read_demos(old).columns(), new.columns())


def test_a_sweep_of_format_2(without_tune, home):
    shutil.copytree(STORED / "sweep-2", home / "sweep-2")
    with warnings.catch_warnings(action="error", category=ResultWarning):  # Its checksums hold.
        assert rayirl.load("sweep-2").act(0) == 1
    with pytest.raises(rayirl.InputError, match="ran with SITE_KEY"):
        rayirl.resume("sweep-2", ["stop.env_steps=400"])
    with environment({"SITE_KEY": "x"}):
        (trial,) = rayirl.resume("sweep-2", ["stop.env_steps=400"], quiet=True).trials
    assert (trial.status, trial.resumed_from) == ("finished", 300)


def test_a_newer_format_is_refused_in_words(tmp_path, monkeypatch):
    (checkpoint,) = (SWEEP / "trials" / ANSWERS["dqn"]["trial"]).glob("checkpoints/*")
    for kind, read in {
        "sweep": lambda: rayirl.load(SWEEP),
        "model": lambda: rayirl.load(STORED / "c2m-1"),
        "demos": lambda: rayirl.read_demos(STORED / "demos-1.parquet"),
        "dataset": lambda: StoredDataset.open(str(STORED / "dataset-1")),
        "checkpoint": lambda: storage.read_checkpoint(checkpoint),
    }.items():
        with monkeypatch.context() as patch, pytest.raises(rayirl.InputError, match="Upgrade"):
            patch.setitem(storage.VERSIONS, kind, 0)
            read()


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        now = public(folder)
    if PUBLIC.exists():
        assert promises(PUBLIC.read_text().splitlines()) <= promises(now), "A promise is broken."
    PUBLIC.write_text("\n".join(now) + "\n")
