import re

import pytest
from conftest import ROOT

LAYERS = [
    {"errors", "version"},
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
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


@pytest.mark.parametrize("name", sorted(LEVEL))
def test_imports_point_down(name):
    files = [*(ROOT / "rayirl").glob(f"{name}.py"), *(ROOT / "rayirl" / name).rglob("*.py")]
    source = "".join(file.read_text() for file in files if file.name != "job_start.py")
    used = set(re.findall(r"^\s*(?:from|import) rayirl(?:\.| import )(\w+)", source, re.MULTILINE))
    assert files
    assert not [other for other in used - {name} if LEVEL[other] >= LEVEL[name]]
    if LEVEL[name] < LEVEL["algorithms"]:
        assert not re.search(r"^\s*(?:from|import) (?:ray|mlflow)\b", source, re.MULTILINE)
