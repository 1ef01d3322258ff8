"""One driver at a time for a sweep, on any storage.

A driver writes a lease of its own and then looks for others, so of two that start together at least
one sees the other. S3 offers no lock, and some shared folders do not honour one.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rayirl.errors import Damaged, InputError, StorageError
from rayirl.io import fs, storage
from rayirl.io.fs import StoragePath

FOLDER = ".drivers"
RENEW_SECONDS, LAPSE_SECONDS, TRIES = 10, 60, 3


def is_held(sweep: StoragePath) -> bool:
    return any(_is_alive(each) and not _is_copied(each, sweep) for each in _leases(sweep).values())


def live_original(sweep: StoragePath) -> str | None:
    """The running sweep of which this folder is a copy, if it is one."""
    copied = (each for each in _leases(sweep).values() if _is_copied(each, sweep))
    return next((each["folder"] for each in copied if _is_alive(each)), None)


@contextmanager
def holding(sweep: StoragePath) -> Iterator[StoragePath]:
    """Yields the lease. A driver that takes over removes it, which stops this one's workers."""
    lease, ended = sweep / FOLDER / f"{uuid.uuid4().hex}.json", threading.Event()

    def keep() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(StorageError):
                if fs.is_file(lease):
                    _renew(lease)

    keeper = threading.Thread(target=keep, name="lease", daemon=True)
    keeper.start()
    try:
        _take(sweep, lease)
        yield lease
    finally:
        ended.set()
        keeper.join()
        with suppress(StorageError):
            fs.remove(lease)


def _take(sweep: StoragePath, lease: StoragePath) -> None:
    for _ in range(TRIES):
        _renew(lease)
        others = {path: held for path, held in _leases(sweep).items() if path != lease}
        own = (each for each in others.values() if not _is_copied(each, sweep))
        rival = next(filter(_is_alive, own), None)
        if rival is None:
            for path in others:
                fs.remove(path)
            return
        fs.remove(lease)
        time.sleep(random.random() / 4)
    assert rival
    message = f"'{sweep.name}' is running, as process {rival['pid']} on {rival['host']}. Stop it"
    if not _is_here(rival):
        message += f", or if it has died, try again after {LAPSE_SECONDS} s"
    raise InputError(f"{message}.")


def _renew(lease: StoragePath) -> None:
    process = {"pid": os.getpid(), "started": psutil.Process().create_time()}
    where = _identity(lease.parent.parent)
    storage.write_json(lease, _machine() | process | where | {"time": time.time()})


def _leases(sweep: StoragePath) -> dict[StoragePath, dict[str, Any]]:
    """A lease is written whole, so a damaged one belongs to no live driver."""
    leases = {}
    for path in fs.children(sweep / FOLDER):
        if path.name.endswith(".json"):
            with suppress(Damaged):
                leases[path] = storage.read_json(path, missing={})
    return {path: each for path, each in leases.items() if {"host", "pid", "time"} <= each.keys()}


def _identity(sweep: StoragePath) -> dict[str, Any]:
    if not isinstance(sweep, Path):
        return {"folder": f"s3://{sweep.key}", "inode": None}
    with fs.using(sweep, "write"):
        sweep.mkdir(parents=True, exist_ok=True)
        return {"folder": str(sweep.resolve()), "inode": sweep.stat().st_ino}


def _is_copied(lease: dict[str, Any], sweep: StoragePath) -> bool:
    """Whether it is another folder's. Two mounts of one folder agree on its path or its inode."""
    if "folder" not in lease:
        return False
    own = _identity(sweep)
    return lease["folder"] != own["folder"] and (not own["inode"] or lease["inode"] != own["inode"])


def _is_alive(lease: dict[str, Any]) -> bool:
    if not _is_here(lease):
        return bool(time.time() - lease["time"] < LAPSE_SECONDS)
    try:
        process = psutil.Process(lease["pid"])
        same = abs(process.create_time() - lease["started"]) < 2
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _is_here(lease: dict[str, Any]) -> bool:
    return _machine().items() <= lease.items()


def _machine() -> dict[str, Any]:
    """Containers can share a host name, and not their process ids."""
    return {
        "host": socket.gethostname(),
        "pids": os.path.realpath("/proc/self/ns/pid").split("/")[-1],
    }
