"""Any bytes give a result or our own error, quickly and in bounded memory."""

import json
import shutil
import time
import tracemalloc
from contextlib import contextmanager, suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from paths import ROOT, STORED
from strategies import VALUES

import rayirl
from rayirl.c2m.data import Data
from rayirl.service.sweep import check

MODELS = [*sorted(STORED.glob("sweep-1/trials/*/model")), STORED / "c2m-1"]
PIECES = b'- : , ; " [ ] { } & * ! | # \n \t \0 \xff 0 -1 1e999 nan 99999999999 null'.split(b" ")
EDITS = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 8), st.sampled_from([b"", b" ", *PIECES])),
    min_size=1,
    max_size=4,
)
many = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])


def edited(content, edits, keep_length=False):
    for place, length, new in edits:
        start = place * 7919 % (len(content) + 1)
        content = content[:start] + new + content[start + (len(new) if keep_length else length) :]
    return content


@pytest.fixture(scope="module", autouse=True)
def imported():
    """So that no bound is spent on an import."""
    check(ROOT / "tune_configs/irl_compare.yaml")
    list(map(rayirl.load, MODELS))


@contextmanager
def bounded():
    began = time.process_time()
    tracemalloc.start()
    try:
        with suppress(rayirl.InputError):
            yield
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - began < 10


@many
@given(st.sampled_from(["random_search", "cameo_cartpole", "risk", "c2m"]), EDITS)
def test_experiment_files(tmp_path, home, name, edits):
    content = (ROOT / f"tune_configs/{name}.yaml").read_bytes()
    (tmp_path / "a.yaml").write_bytes(edited(content[content.index(b"\n") :], edits))
    with bounded():
        assert check(tmp_path / "a.yaml").trials


@many
@given(st.sampled_from([b"params.lr={grid: [0.1, 1]}", b"seeds=[0, 1]", b"tune.grace=0.2"]), EDITS)
def test_overrides(home, override, edits):
    text = edited(override, edits).decode(errors="surrogateescape")
    with bounded():
        assert check(ROOT / "tune_configs/cartpole.yaml", [text]).trials


@many
@given(st.sampled_from([ROOT / "tune_configs/lake_demos.csv", STORED / "demos-1.parquet"]), EDITS)
def test_tables(tmp_path, source, edits):
    is_text, path = source.suffix == ".csv", tmp_path / source.name
    path.write_bytes(edited(source.read_bytes()[: 200 if is_text else None], edits, not is_text))
    with bounded():
        assert rayirl.read_demos(path).summary()["steps"]
    with bounded():
        data = Data.read(path)
        assert data.numbers(data.choose()[0]).size


@many
@given(st.sampled_from(MODELS), st.integers(0, 9), EDITS)
def test_models_with_damaged_bytes(tmp_path, model, which, edits):
    files = sorted(
        shutil.copytree(model, tmp_path / model.parent.name, dirs_exist_ok=True).iterdir()
    )
    file = files[which % len(files)]
    file.write_bytes(edited(file.read_bytes(), edits, keep_length=True))
    with bounded():
        assert repr(rayirl.load(file.parent))


@settings(many, max_examples=250)
@given(st.sampled_from(MODELS), VALUES, st.data())
def test_models_with_any_value(tmp_path, model, value, data):
    folder = shutil.copytree(model, tmp_path / model.parent.name, dirs_exist_ok=True)
    parent = description = json.loads((folder / "model.json").read_text())
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else [0]))
        if not (
            parent[key] and isinstance(parent[key], dict | list) and data.draw(st.integers(0, 3))
        ):
            break
        parent = parent[key]
    parent[key] = value
    (folder / "model.json").write_text(json.dumps(description))
    with bounded():
        assert repr(rayirl.load(folder))
