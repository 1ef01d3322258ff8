"""Checks of a cluster before any trial starts: resources, versions, storage and envs."""

import os
import time
import uuid
from collections.abc import Callable, Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayirl.core.resources import Reservation
from rayirl.core.trial import Trial
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError
from rayirl.io import fs, storage
from rayirl.io.fs import StoragePath
from rayirl.service.clusters.shipping import INSTALL_SECONDS
from rayirl.service.experiments import placement
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.machine import version_mismatches, versions

WAIT = "RAYIRL_WAIT_SECONDS"
MANAGED = "RAY_CLOUD_INSTANCE_ID"
KUBERAY_COMMAND = "KUBERAY_GEN_RAY_START_CMD"
AUTOSCALER_SECONDS = 600
PROBE_SECONDS = 120
MUST_AGREE = ("rayirl", "torch", "gymnasium", "numpy")


def check_placement(experiment: Experiment, say: Callable[[str], None]) -> None:
    """Refuse a sweep whose trials do not fit the cluster, after any wait for it to grow."""
    seconds = experiment.resources.wait_seconds
    if seconds is None:
        seconds = float(os.environ.get(WAIT) or (AUTOSCALER_SECONDS if _autoscales() else 0))
    for reservation in placement.reservations(experiment):
        if placement.fits(reservation, _node_resources()):
            continue
        shortage = placement.shortage(reservation, _node_resources())
        if seconds:
            say(f"Waiting up to {seconds:g} s for nodes: {shortage}.")
            if _grows_to_fit(reservation, seconds):
                continue
            shortage = f"after {seconds:g} s {placement.shortage(reservation, _node_resources())}"
        raise InputError(
            f"{shortage}. Add nodes, or start a sweep that asks for less. To wait for nodes, set "
            f"resources.wait_seconds, or {WAIT} on the head.",
            ("resources",),
        )


def _autoscales() -> bool:
    """Return whether this cluster has an autoscaler.

    Ray's autoscaler sets `MANAGED` on its nodes, but KubeRay sets it on every pod. KubeRay starts
    its head with --no-monitor if and only if an autoscaler runs beside it.
    """
    command = os.environ.get(KUBERAY_COMMAND, "")
    return MANAGED in os.environ and ("--head" not in command or "--no-monitor" in command)


def check_nodes(experiment: Experiment, trials: Sequence[Trial], folder: StoragePath) -> None:
    """Run `_probe` on every node that has CPUs. Nodes that join later are not checked."""
    envs = {str((e.id, [*map(list, e.wrappers)])): e for trial in trials if (e := trial.env)}
    env_specs = [env.with_own_reward() for env in envs.values()]
    probes = folder.parent / f".preflight-{uuid.uuid4().hex}"
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    seconds = PROBE_SECONDS + (INSTALL_SECONDS if experiment.runtime.pip else 0)
    storage.write_json(probes / "driver", {})
    try:
        calls = []
        for node in nodes:
            on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            probe = _probe.options(scheduling_strategy=on_node)
            calls.append(probe.remote(env_specs, probes, node["NodeID"], versions()))
        ray.wait(calls, num_returns=len(calls), timeout=seconds)
        for node, call in zip(nodes, calls, strict=True):
            if problem := _result_of(call, seconds):
                name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
                raise InputError(f"on node {name}, {problem}")
    finally:
        fs.remove(probes)


@ray.remote(num_cpus=0, max_retries=0)
def _probe(
    env_specs: list[EnvSpec], probes: StoragePath, node_id: str, wanted: dict[str, str]
) -> str | None:
    """Return what is wrong with this node's versions, storage or envs, or None."""
    for name, own, other in version_mismatches(wanted):
        if name in MUST_AGREE:
            return (
                f"{name} is {own}, and the driver's is {other}. Use one image for all nodes, or "
                "pin it in runtime.pip."
            )
    try:
        if not fs.is_file(probes / "driver"):
            return (
                f"{probes.parent} is not the driver's folder of that name. Set `storage` to a "
                "folder that every node mounts, or to s3://..."
            )
        storage.write_json(probes / node_id, {})
    except InputError as error:
        return str(error)
    try:
        for env_spec in env_specs:
            env_spec.make().close()
    except (InputError, EnvError) as error:
        return f"{error} For a cluster, name what it needs in runtime.pip or runtime.py_modules."
    return None


def _result_of(call: ray.ObjectRef, seconds: float) -> str | None:
    """Return the problem that a probe found, or why it could not run, or None."""
    try:
        return ray.get(call, timeout=1)
    except ray.exceptions.GetTimeoutError:
        return f"a check got no answer in {seconds} s. Does making the env hang there?"
    except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
        return None  # It has left the cluster.
    except ray.exceptions.RayError as error:
        cause = " ".join(str(error).strip().splitlines()[-3:])
        return f"rayirl cannot start: {cause} Install its requirements there, or fix runtime.pip."


def _node_resources() -> list[placement.Amounts]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _grows_to_fit(reservation: Reservation, seconds: float) -> bool:
    """Ask the autoscaler for nodes, and return whether the trial fits within `seconds`.

    The request is a pending placement group.
    """
    bundles = [bundle for bundle in reservation.bundles if any(bundle.values())]
    group = ray.util.placement_group(bundles)
    deadline = time.monotonic() + seconds
    try:
        while not placement.fits(reservation, _node_resources()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.5)
        return True
    finally:
        ray.util.remove_placement_group(group)
