"""Reports a call that does not return, and ends it at a limit.

A thread samples the main thread's stack, so a step costs nothing: a call has stalled for as long
as its frame stays there. At the limit, a signal raises `Stalled` within the call. Compiled code may
never see that, so a little later faulthandler dumps the stack and ends the process.
"""

import faulthandler
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType
from typing import IO, Any, NamedTuple, TypeVar

from rayirl.envs.crashes import GYMNASIUM, MAX_FRAMES, OWN_CODE, STALL_ADVICE
from rayirl.errors import Stalled

STALL_SECONDS, GRACE_SECONDS, REPORT_SECONDS = 1_800, 20, 30
SAMPLE_SECONDS, INTERRUPT_SECONDS = 0.5, 8
SLOWEST_CALLS = 5
"""After the deadline, a call may still take this many times as long as the slowest so far."""
_SIGNAL = signal.SIGVTALRM  # Simulators use SIGALRM and the SIGUSRs for ends of their own.

Function = TypeVar("Function", bound=Callable[..., Any])
_watched: dict[CodeType, str] = {}
_active: list["Watchdog"] = []


def watched(name: str) -> Callable[[Function], Function]:
    """Register a function that calls the user's code. `name` stands for it in messages."""

    def register(function: Function) -> Function:
        _watched[function.__code__] = name
        return function

    return register


@dataclass(frozen=True)
class Limits:
    report: Callable[[str | None], None]
    """Takes a message once a call has stalled, and None if it then returns."""
    stall_seconds: float | None = None
    """The longest that a call may take. It replaces the defaults, and with them the deadline."""
    deadline: float = math.inf
    """The `time.time()` after which a call gets only a grace period."""
    crash_dump: Path | None = None
    """Where faulthandler writes. Without it, the process is never ended."""
    slowest: float = 0.0
    """The seconds of the slowest call that has returned so far."""


def deadline_in(seconds: float | None) -> float:
    """The deadline for work of so many seconds, with time to import and make its envs."""
    return math.inf if seconds is None else time.time() + max(seconds, GRACE_SECONDS)


def active_limits() -> Limits | None:
    """Those that this process is watched under, for the actors that it starts."""
    return _active[-1].limits if _active else None


def watch_process(limits: Limits | None) -> None:
    """Watch an actor for the rest of its life."""
    if limits:
        Watchdog(limits).__enter__()


@contextmanager
def unwatched() -> Iterator[None]:
    """For our own work that may hold the GIL for long, such as writing a large checkpoint."""
    with ExitStack() as stack:
        for watchdog in _active:
            stack.enter_context(watchdog.sampling)
            watchdog.disarm()
        yield


class Call(NamedTuple):
    frame: FrameType
    name: str | None
    """None where rayirl waits for a library, and not for the user's code."""


class Watchdog:
    """A context manager. It interrupts only the main thread; in any other it only reports."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.sampling = limits, threading.Lock()
        self._call: Call | None = None
        self._waited = self._interrupted_at = 0.0
        self._reported, self._has_interrupted = False, False
        self._verdict: str | None = None
        self._dump: IO[bytes] | None = None

    def __enter__(self) -> "Watchdog":
        self._thread_id, stopping = threading.get_ident(), threading.Event()
        self._can_interrupt = threading.current_thread() is threading.main_thread()
        with ExitStack() as stack:
            if self._can_interrupt:
                stack.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._raise))
            if self.limits.crash_dump:
                self._dump = stack.enter_context(self.limits.crash_dump.open("ab"))
                was_enabled = faulthandler.is_enabled()
                stack.callback(
                    lambda: faulthandler.enable(2) if was_enabled else faulthandler.disable()
                )
                stack.callback(self.disarm)
                faulthandler.enable(self._dump)
                self._arm()
            sampler = threading.Thread(None, self._watch, "watchdog", [stopping], daemon=True)
            sampler.start()
            stack.callback(sampler.join)
            stack.callback(stopping.set)
            _active.append(self)
            stack.callback(_active.remove, self)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.close()

    def disarm(self) -> None:
        if self._dump:
            faulthandler.cancel_dump_traceback_later()

    def _arm(self) -> None:
        """End the process unless this is called again in time, which takes the GIL."""
        if self._dump:
            seconds = min(self._seconds_left(), self._allowed(0)) + INTERRUPT_SECONDS
            faulthandler.dump_traceback_later(max(seconds, 0.01), exit=True, file=self._dump)

    def _watch(self, stopping: threading.Event) -> None:
        # Samples are counted, so that time spent suspended is no stall.
        sampled_at = time.monotonic()
        while not stopping.wait(SAMPLE_SECONDS):
            # A call that holds the GIL is never sampled, and shows only as a late sample.
            self._saw_return_after(time.monotonic() - sampled_at)
            with self.sampling:
                self._sample(sys._current_frames().get(self._thread_id))
                self._arm()
            sampled_at = time.monotonic()

    def _saw_return_after(self, seconds: float) -> None:
        if seconds > self.limits.slowest:
            self.limits = replace(self.limits, slowest=seconds)

    def _sample(self, innermost: FrameType | None) -> None:
        call = _call_in(innermost)
        if call and call == self._call:
            self._waited += SAMPLE_SECONDS
        else:
            if self._reported:
                self.limits.report(None)
            if self._call and self._call.name and not self._verdict:
                self._saw_return_after(self._waited)
            self._call, self._waited, self._reported, self._verdict = call, 0.0, False, None
        if not call or self._verdict:
            return
        if self._seconds_left() <= 0 and self._can_interrupt:
            self._verdict = f"{self._describe(call, innermost)}\n{STALL_ADVICE}"
            self._reported = self._has_interrupted = True
            self._interrupted_at = self._waited
            self.limits.report(self._verdict)
            signal.pthread_kill(self._thread_id, _SIGNAL)
        elif (
            self._waited >= (REPORT_SECONDS if call.name else STALL_SECONDS / 3)
            and not self._reported
        ):
            self._reported = True
            self.limits.report(self._describe(call, innermost))

    def _allowed(self, waited: float) -> float:
        """How long in all a call to the user's code may take, once it has taken so long."""
        if self._has_interrupted:  # What is left is to close the envs.
            return min(self.limits.stall_seconds or GRACE_SECONDS, GRACE_SECONDS)
        grace = max(GRACE_SECONDS, SLOWEST_CALLS * self.limits.slowest)
        to_deadline = waited + self.limits.deadline - time.time()
        return self.limits.stall_seconds or min(
            STALL_SECONDS, max(to_deadline + GRACE_SECONDS, grace)
        )

    def _seconds_left(self) -> float:
        if self._verdict:
            return self._interrupted_at - self._waited
        if self._call and self._call.name:
            return self._allowed(self._waited) - self._waited
        return max(STALL_SECONDS, self.limits.stall_seconds or 0) - self._waited

    def _describe(self, call: Call, innermost: FrameType | None) -> str:
        frames = traceback.extract_stack(innermost)
        own = max(n for n, each in enumerate(frames) if each.filename.startswith(OWN_CODE))
        beyond = frames[own + 1 :] or frames[own:]
        shown = [each for each in beyond if not each.filename.startswith(GYMNASIUM)] or beyond
        stack = "".join(traceback.format_list(shown[-MAX_FRAMES:])).rstrip()
        name = call.name or f"a call to {call.frame.f_code.co_qualname}"
        return f"{name} has not returned for {self._waited:.0f} s. Its stack:\n{stack}"

    def _raise(self, number: int, frame: FrameType | None) -> None:
        if self._verdict and _call_in(frame) == self._call:
            raise Stalled(self._verdict)


def _call_in(innermost: FrameType | None) -> Call | None:
    """The innermost watched call on a stack, or else the call by which it leaves rayirl's code."""
    frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
    for frame in frames:
        if frame.f_code in _watched:
            return Call(frame, _watched[frame.f_code])
    for callee, caller in pairwise(frames):
        if callee.f_code.co_filename.startswith(OWN_CODE):
            break
        if caller.f_code.co_filename.startswith(OWN_CODE):
            return Call(callee, None)
    return None
