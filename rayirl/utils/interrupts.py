"""Ends the `rayirl` command cleanly on Ctrl-C, SIGTERM or SIGHUP.

The package imports this module first, so that an interrupt during its other imports, which take
most of a second, is handled too. This module therefore imports only the standard library.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

INTERRUPTED = 130
"""The exit status after an interrupt."""
REPEAT_SECONDS = 1
"""A signal this soon after another is ignored, so that it cannot cut the clean-up short.

A closed terminal sends two.
"""


def is_the_command() -> bool:
    """Return whether this process was started as `rayirl` or `python -m rayirl`."""
    is_module = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == "rayirl"
    return is_module or [os.path.basename(word) for word in sys.argv[:1]] == ["rayirl"]


def exit_at_once() -> None:
    """Make the signals end the process immediately. Use it while there is nothing to clean up."""
    _set_handler(lambda *_: os._exit(INTERRUPTED))


@contextmanager
def raising() -> Iterator[None]:
    """Make the signals raise KeyboardInterrupt in the block, and then exit with INTERRUPTED.

    Any error after an interrupt counts as that interrupt, since libraries turn it into other
    errors. Python discards an interrupt that arrives within a finaliser, so such a one is sent
    again.
    """
    times: list[float] = []
    previous_hook = sys.unraisablehook

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not times or time.monotonic() > times[-1] + REPEAT_SECONDS:
            times.append(time.monotonic())
            raise KeyboardInterrupt

    def on_unraisable(unraisable: Any) -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            return previous_hook(unraisable)
        again = threading.Timer(REPEAT_SECONDS + 0.1, os.kill, [os.getpid(), signal.SIGINT])
        again.daemon = True
        return again.start()

    _set_handler(interrupt)
    sys.unraisablehook = on_unraisable
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        if times or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        raise
    finally:
        sys.unraisablehook = previous_hook
        exit_at_once()


def _set_handler(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, handler)


if is_the_command() and threading.current_thread() is threading.main_thread():
    exit_at_once()
