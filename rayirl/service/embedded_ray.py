"""A Ray of our own on this machine, for the length of one sweep."""

import logging
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from rayirl.service.machine import cpu_count
from rayirl.service.privacy import RAY_PRIVATE, environment

TUNING = {
    # glibc otherwise hands each batch's memory back to the system, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
    # Tune's actors need processes with variables of their own, so Ray's spare ones only delay them.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_TOKEN = secrets.token_hex(32)  # Ray reads it once per process.


def ray_is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def embedded_ray(variables: dict[str, str] | None = None) -> Iterator[None]:
    """Loopback only, behind a token. A Ray that the caller started is used and left running."""
    if ray_is_running():
        yield
        return
    with ExitStack() as stack:
        forced = (variables or {}) | RAY_PRIVATE
        stack.enter_context(environment(forced, TUNING | {"RAY_AUTH_TOKEN": _TOKEN}))
        import ray
        from ray._private import node, ray_constants

        # Ray read this switch when it was imported, which may have been before we could set it.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Even with no dashboard and no usage stats, this process asks cloud metadata servers where
        # it runs. Ray has no switch for that, and a sweep needs nothing else from it.
        stack.enter_context(patch.object(node.Node, "start_api_server"))
        # One machine has nothing to autoscale, and trials keep their own logs.
        for idle in ("start_monitor", "start_log_monitor"):
            stack.enter_context(patch.object(node.Node, idle))
        # Socket paths are limited to about 100 characters, which a TMPDIR may use up.
        scratch = tempfile.mkdtemp(
            prefix="rayirl-", dir="/tmp" if len(tempfile.gettempdir()) > 20 else None
        )
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.callback(_shut_down)
        with keeping_sigterm():
            ray.init(
                address="local",
                num_cpus=cpu_count(),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                _temp_dir=scratch,
            )
        yield


def _shut_down() -> None:
    import ray

    ray.shutdown()


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """`ray.init` installs a handler of its own, and never takes it away."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:  # What that handler raises.
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
