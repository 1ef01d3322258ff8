"""Whether the processes of a trial fit a machine or a cluster."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import psutil

from rayirl.core.catalogue import AlgorithmSpec
from rayirl.core.resources import Reservation, Resources
from rayirl.errors import InputError
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.machine import cpu_count, gpu_count

Amounts = Mapping[str, float]
"""Amounts of Ray's resources, such as {"CPU": 2, "GPU": 0.5}."""


def check_resources_are_used(resources: Resources, specs: Sequence[AlgorithmSpec]) -> None:
    """Refuse resources that none of the algorithms can use, and learners that share a GPU."""
    for key in _requested(resources):
        if not any(key in spec.resources for spec in specs):
            name = specs[0].params.algorithm
            usable = ", ".join(sorted(specs[0].resources)) or "cpus"
            raise InputError(f"{name} has no use for this. It takes {usable}.", ("resources", key))
    if resources.learners > 1 and 0 < resources.gpus_per_learner < 1:
        raise InputError(
            "several learners need a whole GPU each, since NCCL refuses two on one device. Set it "
            f"to {resources.learners}, or use one learner.",
            ("resources", "gpus"),
        )


def notes_on_unused(resources: Resources, specs: Sequence[AlgorithmSpec]) -> list[str]:
    """Return a note for each resource that only some of the algorithms use."""
    return [
        f"{spec.params.algorithm} has no use for resources.{key}, and runs without."
        for key in _requested(resources)
        for spec in specs
        if key not in spec.resources
    ]


def _requested(resources: Resources) -> list[str]:
    optional = ("gpus", "env_runners", "learners", "actors")
    return [key for key in optional if getattr(resources, key) != getattr(Resources(), key)]


def reservations(experiment: Experiment) -> list[Reservation]:
    """Return what a trial of each algorithm reserves on Ray."""
    return [spec.reserve(experiment.resources) for spec in experiment.specs.values()]


def check_this_machine(experiment: Experiment, memory: int = 0) -> None:
    """Refuse an experiment whose trials, or replay buffer of `memory` bytes, do not fit here."""
    if memory > (total := psutil.virtual_memory().total):
        raise InputError(
            f"the replay buffer would take about {memory / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:.1f} GB. Set it below {total / memory:.2g} of its size.",
            ("params", "buffer_size"),
        )
    for reservation in reservations(experiment):
        cpus, gpus = reservation.total("CPU"), reservation.total("GPU")
        actors = len(reservation.bundles) - 1
        if cpus > cpu_count() + 1e-9:
            trial = f"a trial with {actors} actors" if actors else "a trial"
            less = "fewer actors, or a fraction such as cpus_per_actor: 0.5" if actors else "fewer"
            raise InputError(
                f"{trial} needs {cpus:g} CPUs, and this machine has {cpu_count()}. Ask for {less}, "
                "or submit it to a cluster.",
                ("resources",) if actors else ("resources", "cpus"),
            )
        if gpus and gpus > gpu_count() + 1e-9:
            raise InputError(
                f"a trial needs {gpus:g} GPUs, and torch finds {gpu_count()} here. "
                "Set it to 0, install a CUDA build of torch, or submit it to a cluster.",
                ("resources", "gpus"),
            )


def fits(reservation: Reservation, nodes: Iterable[Amounts]) -> bool:
    """Return whether a trial's processes fit on the nodes, by best-fit decreasing bin packing.

    Sizes are compared by GPUs first, and then by CPUs.
    """
    free = [_vector(node) for node in nodes]
    for need in sorted(map(_vector, reservation.bundles), key=tuple, reverse=True):
        candidates = [node for node in free if min(node - need) > -1e-9]
        if not candidates:
            return False
        tightest = min(candidates, key=tuple)
        tightest -= need
    return True


def shortage(reservation: Reservation, nodes: Sequence[Amounts]) -> str:
    """Describe what a trial needs and what the nodes offer, for an error message."""
    need, supply = _describe(filter(None, reservation.bundles)), _describe(nodes)
    return f"a trial needs processes of {need}, and the cluster has nodes of {supply}"


def _vector(amounts: Amounts) -> np.ndarray:
    return np.array([amounts.get("GPU", 0), amounts.get("CPU", 0)], float)


def _describe(each: Iterable[Amounts]) -> str:
    counts = Counter(f"{one.get('CPU', 0):g} CPU, {one.get('GPU', 0):g} GPU" for one in each)
    return " + ".join(f"{count} x ({amounts})" for amounts, count in counts.items())
