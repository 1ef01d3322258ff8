"""Models through MLflow's own loader, signature enforcement and request handler."""

import json
import shutil
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from mlflow.pyfunc.scoring_server import invocations
from paths import STORED
from players import MASKED, NESTED, VECTOR, player, samples

import rayirl
from rayirl.envs.spec import EnvSpec
from rayirl.service.mirroring import packaging

ROWS = np.random.default_rng(0).integers(-2, 3, (40, 4))


def packaged(model, folder):
    model.save(folder)
    packaging.add_mlflow_files(folder, "0")
    return mlflow.pyfunc.load_model(folder, suppress_warnings=True)


def serve(loaded, request, kind="application/json"):
    body = (
        request if isinstance(request, str) else json.dumps(request, default=lambda x: x.tolist())
    )
    answer = invocations(body, kind, loaded, loaded.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


def test_every_form_of_input_passes_the_signature(tmp_path):
    loaded = packaged(model := player(), tmp_path)
    signature, expected = loaded.metadata.signature, model.act_batch(ROWS)
    assert [(x.name, x.type, x.shape) for x in signature.outputs] == [("action", np.int64, (-1,))]
    assert [each.name for each in signature.params] == ["risk", "risk_level", "quantiles"]
    assert len(set(expected)) > 1
    table = pd.DataFrame(ROWS, columns=["x", "mask", "angle", "spin"])
    arrays = [ROWS.astype(kind) for kind in ("i1", "i4", "i8", "f2", "f4", "f8")]
    tables = [table, pd.DataFrame(ROWS), pd.DataFrame({"obs": list(ROWS)}), pd.Series(list(ROWS))]
    for given in [*arrays, *tables, ROWS.tolist(), list(ROWS), table.to_dict("list"), {"x": ROWS}]:
        assert loaded.predict(given).tolist() == expected
    for request in [
        {"inputs": ROWS},
        {"inputs": {"obs": ROWS}},
        {"instances": ROWS},
        {"instances": table.to_dict("records")},
        {"dataframe_split": {"data": ROWS}},
        {"dataframe_records": table.to_dict("records")},
    ]:
        assert serve(loaded, request) == expected
    assert serve(loaded, table.to_csv(index=False), "text/csv") == expected
    with pytest.raises(rayirl.InputError, match=r"shape \(5,\), not \(4,\)"):
        loaded.predict(table.assign(extra=0))


def test_params_choose_the_risk_measure_and_the_quantiles(tmp_path):
    loaded = packaged(model := player("c51", risk="cvar", risk_level=0.6), tmp_path)
    seen = samples(VECTOR, 100)
    asked = [
        ({"risk": "cvar"}, model),
        ({"risk_level": 0.01}, model.with_risk("cvar", 0.01)),
        ({"risk": "wang", "risk_level": 3}, model.with_risk("wang", 3)),
    ]
    assert len({tuple(each.act_batch(seen)) for _, each in asked}) == 3
    for params, expected in asked:
        assert loaded.predict(seen, params).tolist() == expected.act_batch(seen)
    answer = serve(loaded, {"inputs": seen, "params": {"quantiles": [0.05, 0.5]}})
    quantiles = model.greedy_returns(seen).quantiles(torch.tensor([0.05, 0.5])).T
    assert answer == {"action": model.act_batch(seen), "quantiles": quantiles.tolist()}
    for params, message in [({"risk": "cvr"}, "got 'cvr'"), ({"quantiles": [5.0]}, "0.05 is 5%")]:
        with pytest.raises(rayirl.InputError, match=message):
            loaded.predict(seen, params)
    with pytest.raises(rayirl.InputError, match="only a mean"):
        packaged(player("dqn"), tmp_path / "dqn").predict(seen, {"quantiles": [0.5]})


def test_nested_observations(tmp_path):
    space = spaces.Dict(arm=NESTED["arm"], goal=spaces.Discrete(4))
    loaded, seen = packaged(model := player("bc", space), tmp_path), samples(space, 12)
    expected = model.act_batch(seen)
    assert len(set(expected)) > 1
    arm = {key: [obs["arm"][key] for obs in seen] for key in space["arm"]}
    columns = {"arm": arm, "goal": [obs["goal"] for obs in seen]}
    for given in [seen, columns, pd.DataFrame(seen), {"obs": seen}]:
        assert loaded.predict(given).tolist() == expected
    for form in ("inputs", "instances", "dataframe_records"):
        assert serve(loaded, {form: seen}) == expected
    assert serve(loaded, {"inputs": columns}) == expected
    with pytest.raises(rayirl.InputError, match="arm has 12, goal has 1"):
        loaded.predict(columns | {"goal": [0]})

    loaded, seen = packaged(model := player("bc", NESTED), tmp_path / "tuple"), samples(NESTED, 12)
    assert serve(loaded, {"dataframe_records": seen}) == model.act_batch(seen)


def test_masks(tmp_path):
    loaded = packaged(player(observations=spaces.Discrete(5), env=MASKED), tmp_path)
    columns = {"obs": [4, 4, 4], "mask": np.eye(3, dtype=int)[[2, 0, 1]].tolist()}
    assert loaded.predict(columns).tolist() == [2, 0, 1]
    assert loaded.predict(columns, {"quantiles": [0.5]})["action"].tolist() == [2, 0, 1]
    records = pd.DataFrame(columns).rename(columns={"mask": "action_mask"}).to_dict("records")
    for request in ({"inputs": columns}, {"inputs": records}, {"instances": records}):
        assert serve(loaded, request) == [2, 0, 1]
    with pytest.raises(rayirl.InputError, match="columns obs and mask"):
        loaded.predict([4])


def test_a_model_brings_its_encoders_code(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "own_nets.py").write_text("from own_layers import Tanh\n")
    (project / "own_layers.py").write_text("from torch.nn import Tanh\n")
    (project / "secrets_of_mine.py").touch()
    monkeypatch.syspath_prepend(project)
    model = player(env=EnvSpec(id="CartPole-v1", folder=str(project)), encoder="own_nets:Tanh")
    model.save(folder := tmp_path / "model")
    packaging.add_mlflow_files(folder, "0")
    assert {file.name for file in (folder / "code").iterdir()} == {"own_nets.py", "own_layers.py"}
    (project / "own_nets.py").write_text("raise SystemExit('edited since')\n")
    script = f"import mlflow; print(mlflow.pyfunc.load_model('{folder}').predict({ROWS.tolist()}))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == str(np.array(model.act_batch(ROWS)))


def test_a_clustering_model(tmp_path):
    packaging.add_mlflow_files(shutil.copytree(STORED / "c2m-1", tmp_path / "model"), "0")
    signature = mlflow.models.Model.load(tmp_path / "model").signature
    assert ([each.name for each in signature.outputs], signature.params) == (["cluster"], None)
