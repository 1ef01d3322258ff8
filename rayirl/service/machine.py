"""What this machine can give a trial."""

from collections.abc import Sequence

from rayirl.algorithms.catalogue import Method
from rayirl.algorithms.trial import Reservation, Resources
from rayirl.errors import InputError


def cpu_count() -> int:
    """The CPUs that this process may use, under its affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def check_resources(resources: Resources, methods: Sequence[Method]) -> None:
    for key in ("gpus", "env_runners", "learners", "actors"):
        asked = getattr(resources, key) != getattr(Resources(), key)
        if asked and not any(key in method.resources for method in methods):
            name, uses = methods[0].params.algorithm, ", ".join(sorted(methods[0].resources))
            raise InputError(
                f"{name} has no use for this. It takes {uses or 'cpus'}.", ("resources", key)
            )
    for method in methods:
        _check_reservation(method.reserve(resources))


def _check_reservation(reservation: Reservation) -> None:
    cpus, gpus, actors = (
        reservation.total("CPU"),
        reservation.total("GPU"),
        len(reservation.bundles) - 1,
    )
    if cpus > cpu_count() + 1e-9:
        way_out = "fewer actors, or a share such as cpus_per_actor: 0.5" if actors else "fewer"
        raise InputError(
            f"a trial {f'with {actors} actors ' * bool(actors)}needs {cpus:g} CPUs, and this "
            f"machine has {cpu_count()}. Ask for {way_out}.",
            ("resources",) if actors else ("resources", "cpus"),
        )
    if gpus and gpus > gpu_count() + 1e-9:
        raise InputError(
            f"a trial needs {gpus:g} GPUs, and torch finds {gpu_count()} here. "
            "Set it to 0, or install a CUDA build of torch.",
            ("resources", "gpus"),
        )
