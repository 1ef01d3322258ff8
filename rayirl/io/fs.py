"""Files and folders that may be on a disk or in S3. What is written appears whole or not at all."""

import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rayirl.errors import InputError, StorageError
from rayirl.io.s3 import S3Path

StoragePath = Path | S3Path


def parse_path(given: str | StoragePath, start: Path = Path()) -> StoragePath:
    if isinstance(given, S3Path):
        return given
    if isinstance(given, str) and "://" in given:
        return S3Path.parse(given)
    return start / os.path.expanduser(given)


def address_of(where: StoragePath) -> str:
    """What `parse_path` turns back into `where`. Unlike `str`, it keeps a URI's password."""
    return where.uri if isinstance(where, S3Path) else str(where)


@contextmanager
def using(where: StoragePath, verb: str = "read") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        way_out = "Check its free space and its permissions."
        if isinstance(where, S3Path):
            way_out = "Check the bucket, AWS_ENDPOINT_URL and the AWS credentials."
        elif isinstance(error, FileNotFoundError):
            way_out = "Check the path."
        cause = str(error.strerror or error).rpartition("': ")[2].rstrip(".")
        raise StorageError(f"cannot {verb} {where}: {cause}. {way_out}") from None


def check_bucket(where: StoragePath) -> None:
    if isinstance(where, S3Path):
        with using(where.bucket, "reach"):
            try:
                if not where.bucket.exists():
                    raise InputError(
                        f"there is no bucket {where.bucket}. Create it, or name another."
                    )
            except OSError:
                where.iterdir()  # A policy for one prefix forbids asking after the bucket.


@contextmanager
def locked(folder: StoragePath) -> Iterator[None]:
    """Wait for any other process of this machine that holds the folder, where a lock can be had."""
    with ExitStack() as stack:
        if isinstance(folder, Path):
            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def is_file(where: StoragePath) -> bool:
    with using(where):
        return where.is_file() if isinstance(where, S3Path) else os.path.isfile(where)


def read(where: StoragePath) -> bytes | None:
    """None where there is no such file."""
    with using(where), suppress(FileNotFoundError):
        return where.read_bytes()
    return None


def children(folder: StoragePath) -> list[StoragePath]:
    with using(folder), suppress(FileNotFoundError, NotADirectoryError):
        return sorted(folder.iterdir())
    return []


def remove(where: StoragePath) -> None:
    with using(where, "remove"), suppress(FileNotFoundError):
        if isinstance(where, S3Path):
            (where.store.delete_dir if where.is_dir() else where.store.delete_file)(where.key)
        elif where.is_dir():
            shutil.rmtree(where)
        else:
            where.unlink()


def is_scratch(where: StoragePath) -> bool:
    """Whether `replacing` is writing it, or was when its process died."""
    return where.name.startswith(".") and where.name.endswith(".part")


@contextmanager
def replacing(where: StoragePath) -> Iterator[Path]:
    """Yield a scratch path that becomes `where`, a file or a folder, once the block succeeds.

    In S3, a folder appears file by file.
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
                with scratch.open("rb") as file:  # Or a machine that dies leaves it empty.
                    os.fsync(file.fileno())
            elif where.is_dir():
                shutil.rmtree(where)
            scratch.replace(where)
        finally:
            remove(scratch)


def copy(source: StoragePath, target: StoragePath) -> None:
    """A file or a folder, less what vanishes meanwhile. Only in S3 is a file's copy atomic."""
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
    """`where` itself, or a copy under the same name for the length of the block."""
    if isinstance(where, Path):
        yield where
        return
    with tempfile.TemporaryDirectory() as folder:
        copy(where, Path(folder, where.name))
        yield Path(folder, where.name)
