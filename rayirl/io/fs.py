"""File operations that work on a disk and in S3, with atomic writes."""

import fcntl
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rayirl.errors import InputError, StorageError
from rayirl.io.s3 import S3Path

StoragePath = Path | S3Path


class ScratchFolder:
    """A temporary folder that is removed with this object. Pickling hands it to the receiver.

    A command plans its sweep in a child process, and the plan's files must outlive that.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path(tempfile.mkdtemp())
        self._removal = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[type["ScratchFolder"], tuple[Path]]:
        self._removal.detach()
        return ScratchFolder, (self.path,)


def parse_path(given: str | StoragePath, start: Path = Path()) -> StoragePath:
    """Parse an s3:// URI, or a local path. A relative path is taken from `start`."""
    if isinstance(given, str) and "://" in given:
        return S3Path.parse(given)
    return given if isinstance(given, S3Path) else start / os.path.expanduser(given)


def uri_of(where: StoragePath) -> str:
    """Return the text that `parse_path` turns into `where`. Unlike `str`, it keeps credentials."""
    login = where.login if isinstance(where, S3Path) else ""
    return str(where).replace("://", f"://{login}", 1)


@contextmanager
def using(where: StoragePath, verb: str = "read") -> Iterator[None]:
    """Turn an OSError in the block into a StorageError that says "cannot `verb` `where`"."""
    try:
        yield
    except OSError as error:
        advice = "Check its free space and its permissions."
        if isinstance(where, S3Path):
            advice = "Check the bucket, AWS_ENDPOINT_URL and the AWS credentials."
        elif isinstance(error, FileNotFoundError):
            advice = "Check the path."
        cause = str(error.strerror or error).rpartition("': ")[2].rstrip(".")
        raise StorageError(f"cannot {verb} {where}: {cause}. {advice}") from None


def check_bucket(where: StoragePath) -> None:
    """Raise an InputError if `where` is in an S3 bucket that is missing or unreachable.

    An access policy for one prefix forbids querying the bucket, so `where` is then listed instead.
    """
    if isinstance(where, S3Path):
        with using(bucket := where.bucket, "reach"):
            try:
                if not bucket.exists():
                    raise InputError(f"there is no bucket {bucket}. Create it, or name another.")
            except OSError:
                where.iterdir()


@contextmanager
def locked(folder: StoragePath) -> Iterator[None]:
    """Hold an exclusive lock on a local folder, waiting for any other process that holds it.

    There is no lock in S3, or where the file system does not support one.
    """
    with ExitStack() as stack:
        if isinstance(folder, Path):
            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def is_file(where: StoragePath) -> bool:
    with using(where):
        return where.is_file() if isinstance(where, S3Path) else os.path.isfile(where)


def read(where: StoragePath, start: int = 0) -> bytes | None:
    """Return a file's content from the byte `start` on, or None if there is no such file."""
    with using(where), suppress(FileNotFoundError):
        if isinstance(where, S3Path):
            return where.read_bytes(start)
        with where.open("rb") as file:
            if start:  # A pipe cannot seek.
                file.seek(start)
            return file.read()
    return None


def children(folder: StoragePath) -> list[StoragePath]:
    """Return the sorted entries of a folder, or none if there is no such folder."""
    with using(folder), suppress(FileNotFoundError, NotADirectoryError):
        return sorted(folder.iterdir())
    return []


def remove(where: StoragePath) -> None:
    """Remove a file or a folder, if it exists. A link is removed, and not what it points to."""
    with using(where, "remove"), suppress(FileNotFoundError):
        if isinstance(where, S3Path):
            (where.store.delete_dir if where.is_dir() else where.store.delete_file)(where.key)
        elif where.is_dir() and not where.is_symlink():
            shutil.rmtree(where)
        else:
            where.unlink()


def is_scratch(where: StoragePath) -> bool:
    """Return whether `where` is a temporary path of `replacing`, in use or left by a crash."""
    return where.name.startswith(".") and where.name.endswith(".part")


@contextmanager
def replacing(where: StoragePath) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `where` if the block succeeds.

    The block may write a file or a folder there. In S3, a folder appears file by file.
    """
    with using(where, "write"):
        if isinstance(where, S3Path):
            with tempfile.TemporaryDirectory() as folder:
                yield Path(folder, "new")
                copy(Path(folder, "new"), where)
            return
        where.parent.mkdir(parents=True, exist_ok=True)
        scratch = where.with_name(f".{where.name}.{secrets.token_hex(4)}.part")
        try:
            yield scratch
            if scratch.is_file():
                with scratch.open("rb") as file:  # Without fsync, a crash may leave it empty.
                    os.fsync(file.fileno())
            elif where.is_dir():
                shutil.rmtree(where)
            scratch.replace(where)
        finally:
            remove(scratch)


def copy(source: StoragePath, target: StoragePath) -> None:
    """Copy a file or a folder, skipping temporary files and those that are deleted meanwhile.

    The copy of a file is atomic only in S3.
    """
    with using(source):
        is_folder = source.is_dir()
    if is_folder:
        for child in children(source):
            if not is_scratch(child):
                copy(child, target / child.name)
    elif isinstance(target, S3Path):
        with local(source) as file, using(target, "write"):
            target.upload(file)
    elif (content := read(source)) is not None:
        with using(target, "write"):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)


@contextmanager
def local(where: StoragePath) -> Iterator[Path]:
    """Yield `where` if it is local, or else a temporary local copy with the same name."""
    if isinstance(where, Path):
        yield where
        return
    with tempfile.TemporaryDirectory() as folder:
        copy(where, Path(folder, where.name))
        yield Path(folder, where.name)
