"""How the command ends on Ctrl-C, SIGTERM or a closed terminal.

The package imports this first, since its other imports take most of a second. So it imports
only the standard library.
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
REPEAT_SECONDS = 1
"""A closed terminal sends two signals, and the second must not cut the clean-up short."""


def is_the_command() -> bool:
    is_module = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == "rayirl"
    return is_module or [os.path.basename(word) for word in sys.argv[:1]] == ["rayirl"]


def exit_at_once() -> None:
    """Make each of the signals end the process, for while it has nothing to clean up."""
    _handle(lambda *_: os._exit(INTERRUPTED))


@contextmanager
def raising() -> Iterator[None]:
    """Make each of the signals raise KeyboardInterrupt, and exit if the block then fails.

    Libraries turn an interrupt into other errors, and Python drops one within a finaliser.
    """
    times: list[float] = []
    usual_hook = sys.unraisablehook

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not times or time.monotonic() > times[-1] + REPEAT_SECONDS:
            times.append(time.monotonic())
            raise KeyboardInterrupt

    def on_dropped(dropped: Any) -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            return usual_hook(dropped)
        again = threading.Timer(REPEAT_SECONDS + 0.1, os.kill, [os.getpid(), signal.SIGINT])
        again.daemon = True
        return again.start()

    _handle(interrupt)
    sys.unraisablehook = on_dropped
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        if times or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        raise
    finally:
        sys.unraisablehook = usual_hook
        exit_at_once()


def _handle(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handler)


if is_the_command() and threading.current_thread() is threading.main_thread():
    exit_at_once()
