"""Turns faulthandler's dump of a process that crashed or hung into a message for the user."""

import re
from pathlib import Path

import gymnasium

MAX_FRAMES = 8
STALL_ADVICE = "If it is only slow, set tune.stall_seconds."
OWN_CODE, GYMNASIUM = f"{Path(__file__).parents[1]}/", f"{Path(gymnasium.__file__).parent}/"


def read_crash(dump: Path) -> str | None:
    """Return the cause and the Python stack in a dump, or None if there is no dump.

    A dump lists each thread's frames innermost first, and the main thread last. The stack shown is
    the part inside the user's code.
    """
    text = dump.read_text(errors="replace") if dump.is_file() else ""
    if not (found := re.search(r"^(?:Fatal Python error: (.+)|Timeout \(.*)$", text, re.MULTILINE)):
        return None
    threads = re.split(r"(?m)^(?:Fatal Python|Timeout )", text)[1].split("\n\n")
    threads = [each for each in threads if '  File "' in each] or [""]
    thread = next((each for each in threads if "Current thread" in each), threads[-1])
    frames = [line for line in re.findall(r'(?m)^  File ".*$', thread) if GYMNASIUM not in line]
    first_own = next((n for n, line in enumerate(frames) if OWN_CODE in line), len(frames))
    stack = "\n".join(reversed(frames[: min(first_own or 1, MAX_FRAMES)]))
    if found[1]:
        return f"the process that ran the env crashed ({found[1]}). Its stack:\n{stack}"
    return (
        f"a call did not return, and could not be interrupted. Its stack:\n{stack}\n{STALL_ADVICE}"
    )


def is_stall(cause: str | None) -> bool:
    """Return whether a message from `read_crash` or the watchdog is about a stalled call."""
    return bool(cause and cause.endswith(STALL_ADVICE))
