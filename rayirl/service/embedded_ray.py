"""A private Ray instance on this machine, which lasts for one sweep."""

import logging
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from rayirl.errors import Halted, describe
from rayirl.service import janitor
from rayirl.service.machine import cpu_count
from rayirl.service.privacy import RAY_PRIVATE, environment

TUNING = {
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
"""Default environment variables for Ray's processes.

Without the MALLOC ones, glibc returns each batch's memory to the system, and faults it in again.
Prestarted workers only delay Tune's actors, which need processes with variables of their own.
"""
QUIET = {"log_to_driver": False, "logging_level": logging.CRITICAL}
"""Options of `ray.init` that keep its logs out of our output."""
MAX_STARTS = 3
_UNUSED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")
"""The methods of Ray's `Node` that start processes which a local sweep does without.

Even with no dashboard and no usage stats, the API server asks cloud metadata servers where it runs,
and Ray has no switch for that. One machine has nothing to autoscale. Trials keep their own logs.
"""
_TOKEN = secrets.token_hex(32)
_folders: list[str] = []


def ray_is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def embedded_ray(variables: dict[str, str] | None = None) -> Iterator[None]:
    """Run Ray for the block, on loopback and behind a token, with these environment variables.

    A Ray that the caller started is used instead, and left running. Ray caches its token, so the
    cache is reset before and after: the next cluster in this process has another token.
    """
    if ray_is_running():
        yield
        return
    # Ray reads some variables once, on import: a later `ray.init` must still see the caller's.
    from ray._private import node, ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

    with ExitStack() as stack:
        forced = (variables or {}) | RAY_PRIVATE
        stack.callback(reset_auth_token_state)
        stack.enter_context(environment(forced, TUNING | {"RAY_AUTH_TOKEN": _TOKEN}))
        reset_auth_token_state()
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for start in _UNUSED_PROCESSES:
            stack.enter_context(patch.object(node.Node, start))
        # Ray's agent then loads none of the dashboard's modules, which saves a second of CPU time.
        with patch("ray._private.utils.get_dashboard_dependency_error", ImportError):
            stack.enter_context(_started_with_retries())
        yield


def _started_with_retries() -> ExitStack:
    """Start Ray, and return a stack that shuts it down.

    Ray gives its processes a fixed time to start, which a busy machine can miss, so this retries.
    """
    import ray

    options = QUIET | {"num_cpus": cpu_count(), "include_dashboard": False}
    for _ in range(MAX_STARTS):
        with ExitStack() as stack:
            folder = stack.enter_context(_ray_folder())
            stack.callback(ray.shutdown)
            try:
                with starting_ray(), environment(janitor.marks(folder)):
                    ray.init(address="local", _temp_dir=folder, **options)
                return stack.pop_all()
            except Exception as error:  # Ray raises a plain Exception.
                cause = describe(error)[:300]
    raise Halted(f"Ray did not start, in {MAX_STARTS} tries ({cause}). Is this machine overloaded?")


@contextmanager
def _ray_folder() -> Iterator[str]:
    """Yield a folder for Ray. The janitor removes it and Ray's processes, however we exit."""
    # Socket paths are limited to about 100 characters, which a TMPDIR may use up.
    parent = "/tmp" if len(tempfile.gettempdir()) > 20 else None
    folder = tempfile.mkdtemp(prefix="rayirl-", dir=parent)
    with subprocess.Popen(
        [sys.executable, "-P", janitor.__file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        _folders.append(folder)
        try:
            yield folder
        finally:
            _folders.pop()
            process.communicate(b"\n")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a temporary folder. Under an embedded Ray, it is removed even after a SIGKILL."""
    return tempfile.TemporaryDirectory(dir=_folders[-1] if _folders else None)


@contextmanager
def without_ray_notices() -> Iterator[None]:
    """Silence what Ray and Tune print about dead workers. The trials' records give the causes."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with patch("ray._private.worker._worker_logs_enabled", False):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def starting_ray() -> Iterator[None]:
    """Wrap a call of `ray.init`, to undo two of its defaults.

    It installs a SIGTERM handler, and never removes it. Under `uv run`, it would upload the working
    directory and build a new environment for its workers.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            yield
    except SystemExit:  # What that handler raises.
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
