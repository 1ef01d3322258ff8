"""Reports a call that does not return, and interrupts it at a time limit.

A thread samples the main thread's stack, so watching adds no cost to a step: a call has run for as
long as its frame has stayed on the stack. At the limit, a signal raises `Stalled` inside the call.
Compiled code may never handle the signal, so a little later faulthandler dumps the stack and ends
the process.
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
GRACE_FACTOR = 5
"""After the deadline, a call may still take this many times as long as the slowest so far."""
_SIGNAL = signal.SIGVTALRM
"""The signal that interrupts a call. Simulators often use SIGALRM and the SIGUSRs themselves."""

Function = TypeVar("Function", bound=Callable[..., Any])
_watched: dict[CodeType, str] = {}
_active: list["Watchdog"] = []


def watched(name: str) -> Callable[[Function], Function]:
    """Return a decorator that marks a function that calls the user's code.

    Messages refer to a call of that function as `name`.
    """

    def register(function: Function) -> Function:
        _watched[function.__code__] = name
        return function

    return register


@dataclass(frozen=True)
class Limits:
    """How long calls may take under a watchdog, and where stalls are reported."""

    report: Callable[[str | None], None]
    """Called with a message once a call has stalled, and with None if the call then returns."""
    stall_seconds: float | None = None
    """The longest that a call may take. If set, it overrides the defaults and the deadline."""
    deadline: float = math.inf
    """The `time.time()` after which a call gets only a grace period."""
    crash_dump: Path | None = None
    """Where faulthandler writes. Without it, the process is never ended."""
    slowest: float = 0.0
    """The duration in seconds of the slowest call that has returned so far."""


def deadline_in(seconds: float | None) -> float:
    """Return the deadline for `seconds` of work, leaving time to import and make the envs."""
    return math.inf if seconds is None else time.time() + max(seconds, GRACE_SECONDS)


def active_limits() -> Limits | None:
    """Return the limits of this process's watchdog, to pass on to the actors that it starts."""
    return _active[-1].limits if _active else None


def watch_process(limits: Limits | None) -> None:
    """Watch the calling thread for the rest of the process's life, as in a Ray actor."""
    if limits:
        Watchdog(limits).__enter__()


@contextmanager
def unwatched() -> Iterator[None]:
    """Pause all watchdogs, for work that holds the GIL for long, such as saving a checkpoint."""
    with ExitStack() as stack:
        for watchdog in _active:
            stack.enter_context(watchdog.sampling)
            watchdog.disarm()
        yield


class Call(NamedTuple):
    """A call in progress on the watched thread."""

    frame: FrameType
    name: str | None
    """The name given to `watched`, or None for a call from rayirl into a library."""


class Watchdog:
    """A context manager that watches the thread that enters it.

    It can interrupt only the main thread. In any other thread it only reports.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.sampling = threading.Lock()
        self._call: Call | None = None
        self._waited = self._interrupted_at = 0.0
        self._reported = self._has_interrupted = False
        self._stall_message: str | None = None
        self._dump: IO[bytes] | None = None

    def __enter__(self) -> "Watchdog":
        self._thread_id = threading.get_ident()
        stopping = threading.Event()
        self._can_interrupt = threading.current_thread() is threading.main_thread()
        with ExitStack() as stack:
            if self._can_interrupt:
                stack.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._raise))
            if self.limits.crash_dump:
                self._dump = stack.enter_context(self.limits.crash_dump.open("ab"))
                if faulthandler.is_enabled():
                    stack.callback(faulthandler.enable, 2)
                stack.callback(faulthandler.disable)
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

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def disarm(self) -> None:
        """Cancel faulthandler's timer, until the next sample sets it again."""
        if self._dump:
            faulthandler.cancel_dump_traceback_later()

    def _arm(self) -> None:
        """Set faulthandler's timer, which ends the process unless it is set again in time.

        Setting it needs the GIL, so the timer also catches a call that never releases the GIL.
        """
        if self._dump:
            seconds = min(self._seconds_left(), self._allowed(0)) + INTERRUPT_SECONDS
            faulthandler.dump_traceback_later(max(seconds, 0.01), exit=True, file=self._dump)

    def _watch(self, stopping: threading.Event) -> None:
        """Sample the watched thread until `stopping` is set.

        Waiting time is counted in samples, so time spent suspended is not a stall. A call that
        holds the GIL is never sampled, and its duration shows only as a late sample.
        """
        sampled_at = time.monotonic()
        while not stopping.wait(SAMPLE_SECONDS):
            self._record_duration(time.monotonic() - sampled_at)
            with self.sampling:
                self._sample(sys._current_frames().get(self._thread_id))
                self._arm()
            sampled_at = time.monotonic()

    def _record_duration(self, seconds: float) -> None:
        if seconds > self.limits.slowest:
            self.limits = replace(self.limits, slowest=seconds)

    def _sample(self, innermost: FrameType | None) -> None:
        """Update how long the current call has run, and report or interrupt it if that is due."""
        call = _call_in(innermost)
        if call and call == self._call:
            self._waited += SAMPLE_SECONDS
        else:
            if self._reported:
                self.limits.report(None)
            if self._call and self._call.name and not self._stall_message:
                self._record_duration(self._waited)
            self._call, self._waited = call, 0.0
            self._reported, self._stall_message = False, None
        if not call or self._stall_message:
            return
        report_after = REPORT_SECONDS if call.name else STALL_SECONDS / 3
        if self._seconds_left() <= 0 and self._can_interrupt:
            self._stall_message = f"{self._describe(call, innermost)}\n{STALL_ADVICE}"
            self._reported = self._has_interrupted = True
            self._interrupted_at = self._waited
            self.limits.report(self._stall_message)
            signal.pthread_kill(self._thread_id, _SIGNAL)
        elif self._waited >= report_after and not self._reported:
            self._reported = True
            self.limits.report(self._describe(call, innermost))

    def _allowed(self, waited: float) -> float:
        """Return the total seconds allowed for a call to user code that has run for `waited`."""
        if self._has_interrupted:  # Only the closing of the envs remains.
            return min(self.limits.stall_seconds or GRACE_SECONDS, GRACE_SECONDS)
        grace = max(GRACE_SECONDS, GRACE_FACTOR * self.limits.slowest)
        to_deadline = waited + self.limits.deadline - time.time()
        default = min(STALL_SECONDS, max(to_deadline + GRACE_SECONDS, grace))
        return self.limits.stall_seconds or default

    def _seconds_left(self) -> float:
        """Return the time until the current call is interrupted; at most 0 once it has been."""
        if self._stall_message:
            return self._interrupted_at - self._waited
        if self._call and self._call.name:
            return self._allowed(self._waited) - self._waited
        return max(STALL_SECONDS, self.limits.stall_seconds or 0) - self._waited

    def _describe(self, call: Call, innermost: FrameType | None) -> str:
        """Return a message with the call's name, its duration and the stack outside rayirl."""
        frames = traceback.extract_stack(innermost)
        own = max(n for n, each in enumerate(frames) if each.filename.startswith(OWN_CODE))
        outside = frames[own + 1 :] or frames[own:]
        shown = [each for each in outside if not each.filename.startswith(GYMNASIUM)] or outside
        stack = "".join(traceback.format_list(shown[-MAX_FRAMES:])).rstrip()
        name = call.name or f"a call to {call.frame.f_code.co_qualname}"
        return f"{name} has not returned for {self._waited:.0f} s. Its stack:\n{stack}"

    def _raise(self, number: int, frame: FrameType | None) -> None:
        """Handle the signal: raise `Stalled`, unless the call has returned in the meantime."""
        if self._stall_message and _call_in(frame) == self._call:
            raise Stalled(self._stall_message)


def _call_in(innermost: FrameType | None) -> Call | None:
    """Return the innermost watched call on a stack, or else the call from rayirl into a library."""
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
