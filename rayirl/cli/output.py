"""Standard streams that outlast their readers: a closed pipe, a closed terminal or a full disk."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from rayirl.errors import StorageError

_READER_GONE = (errno.EPIPE, errno.EIO)


class _Dropping(io.FileIO):
    """Drops what cannot be written, and keeps the first error."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.error = self.error or error
            return len(content)


@contextmanager
def outlasting_readers() -> Iterator[None]:
    """No write to stdout or stderr fails within the block.

    Afterwards, a StorageError says if results were lost that somebody was waiting for.
    """
    stdout, stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()
            error = stdout.buffer.raw.error
            if error and error.errno not in _READER_GONE:
                raise StorageError(f"cannot write to stdout: {error.strerror}. Send it elsewhere.")


def _tolerant(stream: Any) -> Any:
    """Python has no stream for a descriptor that was closed before it started."""
    raw = _Dropping(stream.fileno(), "w", closefd=False) if stream else _Dropping(os.devnull, "w")
    encoding, errors = (stream.encoding, stream.errors) if stream else (None, None)
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True)
