"""Finds the line of the user's code at which an error was raised."""

import os
import sys
import traceback
from pathlib import Path

import gymnasium

from rayirl.errors import Stalled, describe

_INSTALLED = (sys.prefix + os.sep, sys.base_prefix + "/lib/", "<")
"""Prefixes of the file names of installed packages, the standard library and frozen modules."""


def located(error: BaseException) -> str:
    """Describe an error, with the file and line that raised it.

    The line is the innermost one in the user's code, or else the innermost one in a library.
    Gymnasium's frames count only if the error has no message, as after a bare assert.
    """
    if isinstance(error, TypeError) and "from the environment creator" in str(error):
        error = error.__context__ or error  # Gymnasium re-raises it without its traceback.
    frames = list(traceback.extract_tb(error.__traceback__))
    hidden = [__file__, gymnasium.__file__] if str(error) else [__file__]
    frames = [f for f in frames if not f.filename.startswith(tuple(map(os.path.dirname, hidden)))]
    frames = [each for each in frames if not each.filename.startswith(_INSTALLED)] or frames
    text = describe(error).rstrip(".")
    if not frames or isinstance(error, Stalled):  # Its message already holds a stack.
        return text
    last = frames[-1]
    return f"{text} ({Path(last.filename).name}, line {last.lineno}: {last.line})"
