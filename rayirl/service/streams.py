"""Redirecting output, including what compiled code writes straight to the file descriptors."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import IO


@contextmanager
def redirect_output(stdout: IO[str], stderr: IO[str] | None = None) -> Iterator[None]:
    """Send stdout, and optionally stderr, to these files for the block."""
    streams = [(1, stdout, redirect_stdout), (2, stderr, redirect_stderr)]
    with ExitStack() as stack:
        for descriptor, target, redirect in streams:
            if target:
                sys.stdout.flush()
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(target.fileno(), descriptor)
                stack.enter_context(redirect(target))
        yield
