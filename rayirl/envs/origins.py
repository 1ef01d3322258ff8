"""Where in the user's code an error arose."""

import os
import sys
import traceback
from pathlib import Path

import gymnasium

from rayirl.errors import Stalled, describe


def located(error: BaseException) -> str:
    """The error with the line that raised it: the last in the user's code, or else the last."""
    if isinstance(error, TypeError) and "from the environment creator" in str(error):
        error = error.__context__ or error  # Gymnasium raises it anew, without its traceback.
    frames = list(traceback.extract_tb(error.__traceback__))
    # A bare assert in Gymnasium says nothing without its line.
    hidden = [__file__, gymnasium.__file__] if str(error) else [__file__]
    frames = [f for f in frames if not f.filename.startswith(tuple(map(os.path.dirname, hidden)))]
    frames = [each for each in frames if not _is_installed(each.filename)] or frames
    text = describe(error).rstrip(".")
    if not frames or isinstance(error, Stalled):  # That has its own stack.
        return text
    last = frames[-1]
    return f"{text} ({Path(last.filename).name}, line {last.lineno}: {last.line})"


def _is_installed(filename: str) -> bool:
    return filename.startswith((sys.prefix + os.sep, sys.base_prefix + "/lib/", "<"))
