"""The services of deploy/compose.yaml as plain processes on loopback, with the same commands.

Run as a script, it is one worker node: python stack.py HEAD_ADDRESS FOLDER CPUS GPUS
"""

import os
import random
import re
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
from ruamel.yaml import YAML

from rayirl.service.embedded_ray import _TOKEN
from rayirl.service.privacy import MLFLOW_PRIVATE, RAY_PRIVATE

COMPOSE = YAML(typ="safe").load(Path(__file__).parents[2] / "deploy/compose.yaml")["services"]
PATH = os.pathsep.join([f"{sys.prefix}/bin", f"{sys.prefix}/services/bin", os.environ["PATH"]])
PORTS = {"head": 8265, "mlflow": 5000, "postgres": 5432, "s3": 8333}
MISSING = [name for name in ("weed", "postgres") if not shutil.which(name, path=PATH)]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Stack:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stack-", dir="/tmp"))  # Short, for sockets.
        self.folder.chmod(0o755)
        # With this file in its home, Ray's head asks no cloud metadata server where it runs.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        first = random.randrange(20_000, 22_000)
        usual = [*PORTS.values(), 6379, 8266, 9333, 8080, 8888]
        self.ports = {port: first + index for index, port in enumerate(usual)}
        self.secrets, self.processes = defaultdict(lambda: f"x{secrets.token_hex(16)}"), {}
        self.secrets["RAY_AUTH_TOKEN"] = _TOKEN  # Ray reads its token once per process.
        self.variables = self._environment("head")
        self.jobs, self.head = (f"127.0.0.1:{self.ports[port]}" for port in (8265, 6379))
        self.jobs = f"http://{self.jobs}"
        return self

    def __exit__(self, *exception):
        for name in list(self.processes):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def up(self, workers=()):
        """`workers` holds the (CPUs, GPUs) of each."""
        self.start("s3", "postgres", "head", wait=False)
        self.wait("postgres")
        self.start("mlflow", wait=False)
        self.wait("s3", "head")
        for index, resources in enumerate(workers):
            self.add_node(f"node{index}", *resources)
        self.start("buckets", wait=False)
        assert self.processes["buckets"].wait() == 0, self.log("buckets")
        self.wait("mlflow")
        return self

    def start(self, *names, wait=True):
        for name in names:
            command = COMPOSE[name]["command"]
            words = shlex.split(command) if isinstance(command, str) else command
            words = [self._here(word) for word in words]
            (self.folder / name).mkdir(exist_ok=True)
            options = self._database() if name == "postgres" else {}
            words = ["weed"] * (name == "s3") + words  # The image's entry point.
            words += [f"--temp-dir={self.folder / name}"] * (name == "head")
            words += ["-k", "", "-D", self.folder / "postgres/data"] * (name == "postgres")
            self._spawn(name, words, self._environment(name), **options)
        if wait:
            self.wait(*names)

    def wait(self, *names):
        def answers(name):
            assert self.processes[name].poll() is None, self.log(name)
            with socket.socket() as probe:
                listens = probe.connect_ex(("127.0.0.1", self.ports[PORTS[name]])) == 0
            ready = {"head": "runtime started", "mlflow": "startup complete"}
            return listens and ready.get(name, "") in self.log(name)

        wait_for(lambda: all(map(answers, names)))

    def add_node(self, name, cpus, gpus):
        """Returns the node's id."""
        (self.folder / name).mkdir(exist_ok=True)
        words = [sys.executable, __file__, self.head, self.folder / name, cpus, gpus]
        self._spawn(name, words, self._environment("worker"))
        return self.node_id(name)

    def node_id(self, name):
        def joined():
            assert self.processes[name].poll() is None, self.log(name)
            return re.search(r"joined as (\w+)\n", self.log(name))

        return wait_for(joined)[1]

    def kill(self, name):
        process = self.processes.pop(name)
        if name == "postgres":  # Killed outright, it would leave its shared memory behind.
            process.send_signal(signal.SIGQUIT)
            process.wait()
        kill_tree(process)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _spawn(self, name, words, variables, **options):
        ours = {"PATH": PATH, "HOME": str(self.folder), "PYTHONPATH": "", "PYTHONUNBUFFERED": "1"}
        ours |= {"RAY_health_check_period_ms": "500"}  # To miss a dead node sooner.
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = psutil.Popen(
                list(map(str, words)), cwd=self.folder / name, stdout=log, stderr=log,
                env=os.environ | RAY_PRIVATE | MLFLOW_PRIVATE | ours | variables,
                start_new_session=True, **options,
            )  # fmt: skip

    def _database(self):
        """What the image's entry point does. PostgreSQL refuses to run as root."""
        folder, options = self.folder / "postgres", {}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            options = {"user": "nobody"}
        if not (folder / "data").exists():
            (folder / "password").write_text(self.secrets["POSTGRES_PASSWORD"])
            script = (
                "initdb -D data -U mlflow -A scram-sha-256 --pwfile=password --no-sync && "
                "echo 'CREATE DATABASE mlflow' | postgres --single -D data postgres"
            )
            subprocess.run(
                script, shell=True, cwd=folder, env={"PATH": PATH}, check=True,
                capture_output=True, **options,
            )  # fmt: skip
        return options

    def _environment(self, name):
        return {key: self._here(value) for key, value in COMPOSE[name]["environment"].items()}

    def _here(self, text):
        text = re.sub(r"\b(head|mlflow|postgres|s3):(?=\d)", "127.0.0.1:", text)
        text = re.sub(r"\b\d{4}\b", lambda port: str(self.ports.get(int(port[0]), port[0])), text)
        text = text.replace("0.0.0.0", "127.0.0.1").replace("=/data", f"={self.folder}/s3")
        return re.sub(r"\$\{(\w+):\?}", lambda name: self.secrets[name[1]], text)


def be_a_node(head, folder, cpus, gpus):
    """`ray start --address` refuses a cluster on loopback."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.head_node = SimpleNamespace(gcs_address=head)
    cluster.redis_address = head
    node = cluster.add_node(wait=False, num_cpus=int(cpus), num_gpus=int(gpus), temp_dir=folder)
    print("joined as", node.node_id)
    signal.pause()


if __name__ == "__main__":
    be_a_node(*sys.argv[1:])
