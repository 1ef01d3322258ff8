"""Whether the processes of a trial fit a machine or a cluster."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import psutil

from rayirl.core.catalogue import AlgorithmSpec, find_algorithm
from rayirl.core.resources import Reservation, Resources
from rayirl.errors import InputError
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.machine import cpu_count, gpu_count

KINDS = ("GPU", "CPU")
Amounts = Mapping[str, float]


def check_uses(resources: Resources, methods: Sequence[AlgorithmSpec]) -> None:
    for key in ("gpus", "env_runners", "learners", "actors"):
        asked = getattr(resources, key) != getattr(Resources(), key)
        if asked and not any(key in method.resources for method in methods):
            name, uses = methods[0].params.algorithm, ", ".join(sorted(methods[0].resources))
            raise InputError(
                f"{name} has no use for this. It takes {uses or 'cpus'}.", ("resources", key)
            )
    if resources.learners > 1 and 0 < resources.gpus_per_learner < 1:
        raise InputError(
            "several learners need a whole GPU each, since NCCL refuses two on one device. Set it "
            f"to {resources.learners}, or use one learner.",
            ("resources", "gpus"),
        )


def reservations(experiment: Experiment) -> list[Reservation]:
    return [find_algorithm(name).reserve(experiment.resources) for name in experiment.algorithm]


def check_this_machine(experiment: Experiment, memory: int = 0) -> None:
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
            way_out = "fewer actors, or a share such as cpus_per_actor: 0.5" if actors else "fewer"
            raise InputError(
                f"a trial {f'with {actors} actors ' * bool(actors)}needs {cpus:g} CPUs, and this "
                f"machine has {cpu_count()}. Ask for {way_out}, or submit it to a cluster.",
                ("resources",) if actors else ("resources", "cpus"),
            )
        if gpus and gpus > gpu_count() + 1e-9:
            raise InputError(
                f"a trial needs {gpus:g} GPUs, and torch finds {gpu_count()} here. "
                "Set it to 0, install a CUDA build of torch, or submit it to a cluster.",
                ("resources", "gpus"),
            )


def fits(reservation: Reservation, nodes: Iterable[Amounts]) -> bool:
    """The largest process first, each on the node that it leaves least of."""
    left = [_vector(node) for node in nodes]
    for need in sorted(map(_vector, reservation.bundles), reverse=True):
        after = [[have - want for have, want in zip(node, need, strict=True)] for node in left]
        roomy = [index for index, node in enumerate(after) if min(node) > -1e-9]
        if not roomy:
            return False
        chosen = min(roomy, key=after.__getitem__)
        left[chosen] = after[chosen]
    return True


def shortage(reservation: Reservation, nodes: Sequence[Amounts]) -> str:
    need, supply = _listed(filter(None, reservation.bundles)), _listed(nodes)
    return f"a trial needs processes of {need}, and the cluster has nodes of {supply}"


def _vector(amounts: Amounts) -> list[float]:
    return [amounts.get(kind, 0) for kind in KINDS]


def _listed(each: Iterable[Amounts]) -> str:
    counts = Counter(f"{one.get('CPU', 0):g} CPU, {one.get('GPU', 0):g} GPU" for one in each)
    return " + ".join(f"{count} x ({amounts})" for amounts, count in counts.items())
