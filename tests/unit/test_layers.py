"""Imports point down, the lower half needs no Ray, and the service knows no algorithm."""

import ast
import re

import pytest
from paths import ROOT

from rayirl.core.catalogue import ALGORITHMS

LAYERS = [
    {"errors", "version"},
    {"utils", "io"},
    {"envs"},
    {"core"},
    {"nn", "data"},
    {"returns"},
    {"agents", "cameo", "c2m", "report"},
    {"evaluation", "baselines", "export"},
    {"irl"},
    {"algorithms"},
    {"service"},
    {"cli", "pyfunc", "estimator"},
]
SERVICE = [
    {"machine", "privacy", "streams", "janitor", "containment"},
    {"embedded_ray", "experiments"},
    {"records"},
    {"mirroring"},
    {"models", "clusters"},
    {"running", "playing"},
    {"sweep", "explaining"},
]
ALGORITHM_PACKAGES = {"returns", "nn", "agents", "irl", "cameo", "c2m", "baselines", "algorithms"}
ALGORITHM_PACKAGES |= {"export"}


def files_of(path):
    files = [*path.parent.glob(f"{path.name}.py"), *path.rglob("*.py")]
    return [file for file in files if file.name != "job_start.py"]


def source_of(path):
    return "".join(file.read_text() for file in files_of(path))


def imported_from(package, source):
    found = re.findall(rf"^\s*(?:from|import) {package}(?:\.(\w+)| import (.*))", source, re.M)
    return {word for one, many in found for word in [one, *many.split(", ")]}


@pytest.mark.parametrize(("package", "layers"), [("rayirl", LAYERS), ("rayirl.service", SERVICE)])
def test_imports_point_down(package, layers):
    level = {name: level for level, names in enumerate(layers) for name in names}
    folder = ROOT / package.replace(".", "/")
    parts = {path.stem for path in [*folder.glob("[!_]*.py"), *folder.glob("[!_]*/")]}
    assert parts == set(level)
    for name in parts:
        used = imported_from(package, source_of(folder / name)) & parts
        assert not [other for other in used - {name} if level[other] >= level[name]], name


def test_the_lower_half_needs_neither_ray_nor_mlflow():
    for name in set().union(*LAYERS[: LAYERS.index({"algorithms"})]):
        source = source_of(ROOT / "rayirl" / name)
        assert not re.search(r"^\s*(?:from|import) (?:ray|mlflow)\b", source, re.MULTILINE), name


@pytest.mark.parametrize("package", ["service", "report"])
def test_the_service_knows_no_algorithm(package):
    """It imports none, and no string of it is the name of one, of its params or of its code."""
    source = source_of(ROOT / "rayirl" / package)
    assert imported_from("rayirl", source) & ALGORITHM_PACKAGES == set()
    assert "hasattr(" not in source
    strings = {
        node.value
        for file in files_of(ROOT / "rayirl" / package)
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    assert strings & {*ALGORITHMS, "train_data", "set/policies", "eval/nmi"} == set()
    assert [
        each for each in strings if re.match(rf"rayirl\.({'|'.join(ALGORITHM_PACKAGES)})\b", each)
    ] == []


def test_no_test_imports_another():
    source = source_of(ROOT / "tests")
    assert re.findall(r"^\s*(?:from|import) (?:test_\w+|conftest|tests)\b", source, re.M) == []
