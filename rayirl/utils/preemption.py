"""Ends a worker process on SIGTERM, as on pre-emption or when Ray shuts down."""

import atexit
import os
import signal
import threading
from contextlib import suppress
from types import FrameType

import psutil


def exit_on_sigterm() -> None:
    """Make SIGTERM run the exit handlers, then end this process and its children at once.

    Call it in a Ray actor, before it makes an env. Ray's own handler raises SystemExit in whatever
    code is running, and numba or an env may turn that into another error. That would fail the
    trial, whereas a trial whose process has died continues from its checkpoint.
    """
    pid = os.getpid()

    def exit_process(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends exit handlers that hang.
        if os.getpid() == pid:  # In a forked child, the exit handlers are the parent's.
            atexit._run_exitfuncs()  # An env may stop its simulator there.
            _kill_children()
        os._exit(128 + number)

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, exit_process)


def _kill_children() -> None:
    """Kill this process's direct children, as Ray does when it ends a worker itself."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            child.kill()
