"""A kill at every file operation, a hung env, and serving from an environment that MLflow builds.

WHEELS=FOLDER python benchmarks/faults.py [kills] [hang] [serving]

`serving` installs nothing from the network. Fill WHEELS first, in the `model` folder of any run:
pip download -r requirements.txt pip -d FOLDER
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
from common import HERE, header, main, row

import rayirl
from rayirl.service.mirroring import tracking
from rayirl.service.records.record import home

TESTS = HERE.parent / "tests/support"
sys.path.append(str(TESTS))
from stack import kill_tree, wait_for  # noqa: E402


def kills():
    printed = subprocess.check_output([sys.executable, TESTS / "kill_points.py", home()])
    header("Killed within", "Points", "Same models and a whole mirror")
    for kind, found in json.loads(printed.splitlines()[-1]).items():
        row(kind, found["points"], found["points"] - len(found["failed"]), *found["failed"])


def hang():
    header("With stop.seconds: 20", "The command's seconds", "The env's stack in the error")
    for fault, after in [("hang", 100), ("hang_with_gil", 100), ("hang", 0)]:
        keys = {"env": "sample_envs:Unsound", "env_config": {"fault": fault, "after": after}}
        keys |= {"algorithm": "dqn", "stop": {"seconds": 20}}
        (file := home() / f"{fault}{after}.yaml").write_text(json.dumps(keys))
        command, began = [sys.executable, "-m", "rayirl", "run", file], time.monotonic()
        said = subprocess.run(command, cwd=TESTS, capture_output=True, text=True).stderr
        row(f"{fault} after {after} steps", f"{time.monotonic() - began:.0f}", "misbehave" in said)


def serving(port=5987):
    keys = {"name": "pole", "env": "CartPole-v1", "algorithm": "flow_dqn"}
    best = rayirl.run(keys | {"stop": {"env_steps": 5000}}, overwrite=True, quiet=True).best
    observations = [[0, 0, 0.1, 1], [0, 0, -0.1, -1]]
    offline = {"UV_FIND_LINKS": os.environ["WHEELS"], "UV_OFFLINE": "1", "PYTHONPATH": ""}
    store = {"MLFLOW_TRACKING_URI": tracking.tracking_uri(), "MLFLOW_ENV_ROOT": f"{home()}/envs"}
    path = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "UV_CACHE_DIR": f"{home()}/uv"}

    def answer():
        assert server.poll() is None
        body, kind = json.dumps({"inputs": observations}), {"Content-Type": "application/json"}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body.encode(), kind
        )
        with suppress(OSError), urllib.request.urlopen(request) as response:
            return json.load(response)["predictions"]

    with tracking.mlflow_settings():
        client, run = tracking.connect(), best.mlflow_run_id
        client.create_registered_model("pole")
        client.create_model_version("pole", f"{client.get_run(run).info.artifact_uri}/model", run)
        words = f"mlflow models serve -m models:/pole/1 --env-manager uv --port {port}".split()
        server = psutil.Popen(words, env=os.environ | offline | store | path, cwd=home())
    try:
        served = wait_for(answer, 900)
        pythons = {child.cmdline()[0] for child in server.children(recursive=True)}
    finally:
        kill_tree(server)
    header("Served actions", "The model's own", "From MLflow's environment")
    is_built = any(each.startswith(store["MLFLOW_ENV_ROOT"]) for each in pythons)
    row(served, rayirl.load(best.model).act_batch(observations), is_built)


if __name__ == "__main__":
    main(ray=False, kills=kills, hang=hang, serving=serving)
