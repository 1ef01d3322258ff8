"""The manual agrees with the code. Run this file as a script to rewrite its tables of params."""

import json
import re
from pathlib import Path

import pytest

from rayirl.core.catalogue import ALGORITHMS
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.source import Source
from rayirl.service.sweep import check

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TABLE = re.compile(r"(<!-- params: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def params_table(names):
    """Of `A`, or of `A beyond B` for the rows that B lacks. Further `beyond`s may follow."""
    own, *base = (list(rows_of(name)) for name in names.split(" beyond "))
    rows = [row for row in own if not any(row in other for other in base)]
    return "\n".join(["| Param | Default | Meaning |", "|---|---|---|", *rows, ""])


def rows_of(algorithm):
    for name, field in ALGORITHMS[algorithm].params.model_fields.items():
        default = "" if field.default is None else json.dumps(field.default).strip('"')
        yield f"| `{name}` | {default} | {' '.join(field.description.split())} |"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def with_tables(page):
    return TABLE.sub(lambda found: found[1] + params_table(found[2]) + found[3], page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_links_and_experiments(page, tmp_path, home):
    text = page.read_text()
    assert text == with_tables(page)
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), (target, anchor)
    for module, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(module)
    for experiment in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        (tmp_path / "example.yaml").write_text(experiment)
        if re.search(
            "^(demos|tasks|dataset|reward_from|init_from|runtime):|train_data",
            experiment,
            re.MULTILINE,
        ):
            assert Experiment.parse({"name": "x"} | Source.of(tmp_path / "example.yaml").data)
        else:
            assert check(tmp_path / "example.yaml").trials


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page))
