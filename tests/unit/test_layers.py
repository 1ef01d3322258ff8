import re

import pytest
from paths import ROOT

LAYERS = [
    {"errors", "version", "interrupts", "compiling"},
    {"s3"},
    {"places"},
    {"settings", "storage"},
    {"envs", "adam", "weights"},
    {"sheets"},
    {"returns", "cameo", "demos", "c2m"},
    {"rewards", "report"},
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
    {"sweep"},
]


def source_of(path):
    files = [*path.parent.glob(f"{path.name}.py"), *path.rglob("*.py")]
    return "".join(file.read_text() for file in files if file.name != "job_start.py")


@pytest.mark.parametrize(("package", "layers"), [("rayirl", LAYERS), ("rayirl.service", SERVICE)])
def test_imports_point_down(package, layers):
    level = {name: level for level, names in enumerate(layers) for name in names}
    folder = ROOT / package.replace(".", "/")
    parts = {path.stem for path in [*folder.glob("[!_]*.py"), *folder.glob("[!_]*/")]}
    assert parts == set(level)
    for name in parts:
        pattern = rf"^\s*(?:from|import) {package}(?:\.(\w+)| import (.*))"
        found = re.findall(pattern, source_of(folder / name), re.MULTILINE)
        used = {word for one, many in found for word in [one, *many.split(", ")]} & parts
        assert not [other for other in used - {name} if level[other] >= level[name]], name


def test_the_lower_half_needs_neither_ray_nor_mlflow():
    for name in set().union(*LAYERS[: LAYERS.index({"algorithms"})]):
        source = source_of(ROOT / "rayirl" / name)
        assert not re.search(r"^\s*(?:from|import) (?:ray|mlflow)\b", source, re.MULTILINE), name
