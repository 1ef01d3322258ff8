"""What this machine can give a trial."""

from rayirl.algorithms.trial import Resources
from rayirl.errors import InputError


def cpu_count() -> int:
    """The CPUs that this process may use, under its affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def check_resources(resources: Resources) -> None:
    cpus = sum(bundle["CPU"] for bundle in resources.bundles())
    if cpus > cpu_count() + 1e-9:
        actors = resources.env_runners + resources.learners
        each = f"{resources.cpus_per_actor:g} for each of {actors} actors"
        detail = f" ({resources.cpus:g} for itself, {each})"
        raise InputError(
            f"a trial needs {cpus:g} CPUs{detail if actors else ''}, and this machine has "
            f"{cpu_count()}. Ask for fewer, or for shares such as 0.5.",
            ("resources",) if actors else ("resources", "cpus"),
        )
    if resources.gpus and resources.gpus > gpu_count():
        raise InputError(
            f"a trial needs {resources.gpus:g} GPUs, and torch finds {gpu_count()} here. "
            "Set it to 0, or install a CUDA build of torch.",
            ("resources", "gpus"),
        )
