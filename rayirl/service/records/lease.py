"""Leases, which allow one driver at a time for a sweep, on any storage.

A driver writes a lease of its own and then looks for others, so of two that start together at least
one sees the other. File locks would not do: S3 has none, and some shared folders ignore them.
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
RENEW_SECONDS, EXPIRY_SECONDS, TRIES = 10, 60, 3


def is_held(sweep: StoragePath) -> bool:
    """Return whether a live driver is running the sweep."""
    return any(_is_alive(each) and not _is_copied(each, sweep) for each in _leases(sweep).values())


def live_original(sweep: StoragePath) -> str | None:
    """Return the folder of the running sweep of which `sweep` is a copy, if it is one."""
    copied = (each for each in _leases(sweep).values() if _is_copied(each, sweep))
    return next((each["folder"] for each in copied if _is_alive(each)), None)


@contextmanager
def holding(sweep: StoragePath) -> Iterator[StoragePath]:
    """Acquire a lease on the sweep, renew it during the block, and yield the path of its file.

    A driver that takes over removes that file, which stops this driver's workers.
    """
    lease, ended = sweep / FOLDER / f"{uuid.uuid4().hex}.json", threading.Event()

    def keep_renewing() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(StorageError):
                if fs.is_file(lease):
                    _renew(lease)

    renewer = threading.Thread(target=keep_renewing, name="lease", daemon=True)
    renewer.start()
    try:
        _acquire(sweep, lease)
        yield lease
    finally:
        ended.set()
        renewer.join()
        with suppress(StorageError):
            fs.remove(lease)


def _acquire(sweep: StoragePath, lease: StoragePath) -> None:
    """Write `lease` and remove the stale ones, or raise an InputError if another is live."""
    for _ in range(TRIES):
        _renew(lease)
        others = {path: held for path, held in _leases(sweep).items() if path != lease}
        holders = [o for o in others.values() if not _is_copied(o, sweep) and _is_alive(o)]
        if not holders:
            for path in others:
                fs.remove(path)
            return
        fs.remove(lease)
        time.sleep(random.random() / 4)
    holder = holders[0]
    message = f"'{sweep.name}' is running, as process {holder['pid']} on {holder['host']}. Stop it"
    if not _is_local(holder):
        message += f", or if it has died, try again after {EXPIRY_SECONDS} s"
    raise InputError(f"{message}.")


def _renew(lease: StoragePath) -> None:
    process = {"pid": os.getpid(), "started": psutil.Process().create_time()}
    where = _identity(lease.parent.parent)
    storage.write_json(lease, _machine() | process | where | {"time": time.time()})


def _leases(sweep: StoragePath) -> dict[StoragePath, dict[str, Any]]:
    """Read the sweep's leases. They are written atomically, so a damaged one can be ignored."""
    leases = {}
    for path in fs.children(sweep / FOLDER):
        if path.name.endswith(".json"):
            with suppress(Damaged):
                leases[path] = storage.read_json(path, missing={})
    return {path: each for path, each in leases.items() if {"host", "pid", "time"} <= each.keys()}


def _identity(sweep: StoragePath) -> dict[str, Any]:
    """Return the path and the inode of the sweep's folder, which a copy of it would not share."""
    if not isinstance(sweep, Path):
        return {"folder": f"s3://{sweep.key}", "inode": None}
    with fs.using(sweep, "write"):
        sweep.mkdir(parents=True, exist_ok=True)
        return {"folder": str(sweep.resolve()), "inode": sweep.stat().st_ino}


def _is_copied(lease: dict[str, Any], sweep: StoragePath) -> bool:
    """Return whether a lease was copied here from another folder.

    Two mounts of one folder agree on its path or on its inode.
    """
    if "folder" not in lease:
        return False
    own = _identity(sweep)
    return lease["folder"] != own["folder"] and (not own["inode"] or lease["inode"] != own["inode"])


def _is_alive(lease: dict[str, Any]) -> bool:
    """Return whether a lease's process is running. On another machine, judge by its renewal."""
    if not _is_local(lease):
        return bool(time.time() - lease["time"] < EXPIRY_SECONDS)
    try:
        process = psutil.Process(lease["pid"])
        same = abs(process.create_time() - lease["started"]) < 2
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _is_local(lease: dict[str, Any]) -> bool:
    return _machine().items() <= lease.items()


def _machine() -> dict[str, Any]:
    """Identify this machine by host name and PID namespace, since containers can share a name."""
    pid_namespace = os.path.realpath("/proc/self/ns/pid").split("/")[-1]
    return {"host": socket.gethostname(), "pids": pid_namespace}
