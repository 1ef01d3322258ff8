"""Running a user's env outside a trial, so that a hang, crash or exit gives an error message."""

import atexit
import ctypes
import gc
import multiprocessing
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

import cloudpickle

from rayirl.envs.crashes import is_stall, read_crash
from rayirl.envs.origins import located
from rayirl.envs.watchdog import Limits, Watchdog, deadline_in
from rayirl.errors import EnvError, InputError

Result = TypeVar("Result")
CLEAN_UP_SECONDS = 10
_PR_SET_PDEATHSIG = 1
_crash_dump: ContextVar[Path | None] = ContextVar("crash_dump", default=None)


def watching(stall_seconds: float | None = None, seconds: float | None = None) -> Watchdog:
    """Return a watchdog for env calls that reports on stderr. `seconds` is as `stop.seconds`."""

    def report(message: str | None) -> None:
        if message and not is_stall(message):  # A stall is raised as an error instead.
            print(f"Still waiting: {message}", file=sys.stderr, flush=True)

    return Watchdog(Limits(report, stall_seconds, deadline_in(seconds), _crash_dump.get()))


def contained(work: Callable[[], Result]) -> Result:
    """Call `work` in a child process, and raise an EnvError if that dies.

    Forking is safe only on Linux and with one thread, so otherwise it runs in this process.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return _without_exit(work)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with receiver, sender, tempfile.TemporaryFile() as dump:
        path = Path(f"/proc/self/fd/{dump.fileno()}")  # An unnamed file cannot be left behind.
        child = context.Process(target=_run_child, args=(work, sender, path))
        child.start()
        try:
            answer = _receive(receiver, child)
            child.join(CLEAN_UP_SECONDS)
        except KeyboardInterrupt:
            child.terminate()  # It closes its envs.
            child.join(CLEAN_UP_SECONDS)
            raise
        finally:
            child.kill()
        if answer is None:
            raise EnvError(read_crash(path) or _describe_exit(child.exitcode or 0))
    import_path, pickled = cloudpickle.loads(answer)
    sys.path += [folder for folder in import_path if folder not in sys.path]
    result, error = cloudpickle.loads(pickled)
    if error:
        raise error
    return result


def _receive(receiver: Connection, child: BaseProcess) -> bytes | None:
    """Return the child's answer, or None if it dies first.

    This polls, since the child's own children may keep the pipe open after it has died.
    """
    while not receiver.poll(0.05):
        if not child.is_alive() and not receiver.poll():
            return None
    return receiver.recv_bytes()


def _run_child(work: Callable[[], object], sender: Connection, dump: Path) -> None:
    """Call `work` and send back the pickled pair (result, error). It dies with its parent.

    The import path goes with them, since a result may hold a class from the user's modules.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _crash_dump.set(dump)
    atexit._clear()  # Those handlers are the parent's.
    answer: tuple[object, BaseException | None]
    try:
        answer = _without_exit(work), None
    except (InputError, EnvError, KeyboardInterrupt) as error:
        answer = None, error
    except Exception as error:
        answer = None, RuntimeError("".join(traceback.format_exception(error)))
    with suppress(KeyboardInterrupt):
        sender.send_bytes(cloudpickle.dumps((sys.path, cloudpickle.dumps(answer))))
        del answer
        gc.collect()  # This removes the scratch folders of work that failed.
        atexit._run_exitfuncs()  # An env may stop its simulator there.


def _without_exit(work: Callable[[], Result]) -> Result:
    """Call `work`, and turn a `sys.exit` into an EnvError."""
    try:
        return work()
    except SystemExit as error:
        raise EnvError(f"the env raised {located(error)}.") from None


def _describe_exit(code: int) -> str:
    """Explain the exit code of a child that sent no answer."""
    if code < 0:
        cause = ", as when memory runs out" if code == -signal.SIGKILL else ""
        return f"the process that ran the env was ended by {signal.Signals(-code).name}{cause}."
    return f"the env ended its process with status {code}, as exit() in compiled code does."
