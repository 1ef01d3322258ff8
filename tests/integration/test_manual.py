"""The manual's examples, run in order in one empty folder.

To be quick, trials are cut short and run in this process. Lines for servers are left out.
"""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import pytest
from commands import in_process
from paths import ROOT

from rayirl.service import sweep
from rayirl.service.running.plan import make_plan

ELSEWHERE = re.compile(r"HOST|127\.0|s3://|MODEL|final\.npz|rayirl ui")
DEMO = "rayirl run tune_configs/demo.yaml\nrayirl run tune_configs/rare_loss.yaml"
PAGES = ["../README", "clusters", "returns", "cameo", "irl", "c2m", "search", "envs"]
PAGES += ["experiments", "commands", "networks", "shipping", "continuous", "offline", "priorities"]
PAGES += ["dagger", "meta_irl", "heads"]


def shortened(source):
    algorithm = source.data["algorithm"]
    if "dataset" in source.data:
        source.override("stop.updates=100")
        source.override("params.evaluation_updates=100")
    elif algorithm != "cameo":
        source.override(f"stop={{env_steps: {20 if algorithm == 'c2m' else 2000}}}")
        source.override("params.sets=4" if algorithm == "c2m" else "params.steps_per_update=20")
    source.override("evaluation.episodes=2")
    source.override("seeds=[0]")
    plan = make_plan(source)
    return replace(plan, trials=plan.trials[:2])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, without_tune):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "tune_configs", folder / "tune_configs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("RAYIRL_HOME", raising=False)
        patch.setattr(sweep, "make_plan", shortened)
        yield


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(folder, page):
    text = (ROOT / f"docs/{page}.md").read_text()
    try:
        for kind, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if named := re.match(r"# (\S+\.(yaml|py))\n", block):
                Path(named[1]).write_text(block)
            elif kind == "python":
                exec(block, {"__name__": page})
            block = re.sub("^make demo.*", DEMO, block, flags=re.MULTILINE)
            for line in block.splitlines() if kind == "sh" else ():
                if line.startswith("rayirl ") and not ELSEWHERE.search(line):
                    done = in_process(
                        *shlex.split(line.replace("=100000", "=2100"), comments=True)[1:]
                    )
                    assert done.returncode == 0, f"{line}\n{done.stderr}"
    finally:
        mlflow.set_tracking_uri(None)
