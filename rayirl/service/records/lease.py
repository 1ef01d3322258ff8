"""One driver at a time for a sweep, on any storage.

A driver writes a lease of its own and then looks for others, so of two that start together at least
one sees the other. S3 offers no lock, and some shared folders do not honour one.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from rayirl import places, storage
from rayirl.errors import InputError, StorageError
from rayirl.places import Place

FOLDER = ".drivers"
RENEW_SECONDS, LAPSE_SECONDS, TRIES = 10, 60, 3


def is_held(sweep: Place) -> bool:
    return any(map(_is_alive, _leases(sweep).values()))


@contextmanager
def holding(sweep: Place) -> Iterator[Place]:
    """Yields the lease. A driver that takes over removes it, which stops this one's workers."""
    lease, ended = sweep / FOLDER / f"{uuid.uuid4().hex}.json", threading.Event()

    def keep() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(StorageError):
                if places.is_file(lease):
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
            places.remove(lease)


def _take(sweep: Place, lease: Place) -> None:
    for _ in range(TRIES):
        _renew(lease)
        others = {path: held for path, held in _leases(sweep).items() if path != lease}
        rival = next(filter(_is_alive, others.values()), None)
        if rival is None:
            for path in others:
                places.remove(path)
            return
        places.remove(lease)
        time.sleep(random.random() / 4)
    assert rival
    message = f"'{sweep.name}' is running, as process {rival['pid']} on {rival['host']}. Stop it"
    if not _is_here(rival):
        message += f", or if it has died, try again after {LAPSE_SECONDS} s"
    raise InputError(f"{message}.")


def _renew(lease: Place) -> None:
    process = {"pid": os.getpid(), "started": psutil.Process().create_time()}
    storage.write_json(lease, _machine() | process | {"time": time.time()})


def _leases(sweep: Place) -> dict[Place, dict[str, Any]]:
    paths = [path for path in places.children(sweep / FOLDER) if not places.is_scratch(path)]
    return {path: json.loads(content) for path in paths if (content := places.read(path))}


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
