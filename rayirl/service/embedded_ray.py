"""A Ray of our own on this machine, for the length of one sweep."""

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
    # glibc otherwise hands each batch's memory back to the system, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
    # Tune's actors need processes with variables of their own, so Ray's spare ones only delay them.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
STARTS = 3
_TOKEN = secrets.token_hex(32)
_folders: list[str] = []


def ray_is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def embedded_ray(variables: dict[str, str] | None = None) -> Iterator[None]:
    """Loopback only, behind a token. A Ray that the caller started is used and left running."""
    if ray_is_running():
        yield
        return
    # It reads some switches once, on import, and must keep the caller's for a later `ray.init`.
    from ray._private import node, ray_constants

    with ExitStack() as stack:
        forced = (variables or {}) | RAY_PRIVATE
        stack.callback(_forget_token)
        stack.enter_context(environment(forced, TUNING | {"RAY_AUTH_TOKEN": _TOKEN}))
        _forget_token()
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Even with no dashboard and no usage stats, this process asks cloud metadata servers where
        # it runs. Ray has no switch for that, and a sweep needs nothing else from it.
        stack.enter_context(patch.object(node.Node, "start_api_server"))
        # One machine has nothing to autoscale, and trials keep their own logs.
        for idle in ("start_monitor", "start_log_monitor"):
            stack.enter_context(patch.object(node.Node, idle))
        stack.enter_context(_started_with_retries())
        yield


def _started_with_retries() -> ExitStack:
    """Ray gives its processes a fixed time to start, which a busy machine can miss."""
    for _ in range(STARTS):
        with ExitStack() as stack:
            folder = stack.enter_context(_cleaned_up_folder())
            stack.callback(_shut_down)
            try:
                _start(folder)
                return stack.pop_all()
            except Exception as error:  # Ray raises a plain one.
                cause = describe(error)[:300]
    raise Halted(f"Ray did not start, in {STARTS} tries ({cause}). Is this machine overloaded?")


def _start(folder: str) -> None:
    import ray

    with starting_ray(), environment(janitor.marks(folder)):
        ray.init(
            address="local",
            num_cpus=cpu_count(),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            _temp_dir=folder,
        )


@contextmanager
def _cleaned_up_folder() -> Iterator[str]:
    """A folder for Ray. It goes, with Ray's processes, however this process ends."""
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
    """A temporary folder. Under an embedded Ray, it goes even if this process is killed."""
    return tempfile.TemporaryDirectory(dir=_folders[-1] if _folders else None)


def _shut_down() -> None:
    import ray

    ray.shutdown()


def _forget_token() -> None:
    """Ray caches its token, and would take it for that of the next cluster in this process."""
    from ray._private.authentication_test_utils import reset_auth_token_state

    reset_auth_token_state()


@contextmanager
def without_ray_notices() -> Iterator[None]:
    """Silence what Ray and Tune print of dead workers: the record has the causes, in our words."""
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
    """Goes around `ray.init`, to undo two of its defaults.

    It installs a handler of SIGTERM, and never takes it away. Under `uv run`, it would upload the
    working directory and build a new environment for its workers.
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
