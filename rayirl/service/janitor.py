"""A script that outlives the driver, to end its Ray's processes and remove their folder.

It waits for a line on stdin, or for end of file, which comes even if the driver gets SIGKILL.
"""

import os
import shutil
import sys
from contextlib import suppress

import psutil

MARK = "RAYIRL_RAY_FOLDER"
"""Every process of an embedded Ray inherits this variable, which names its folder."""


def marks(folder: str) -> dict[str, str]:
    """Return the variables that mark Ray's processes as belonging to `folder`.

    Without SPT_NOENV, setting a process title overwrites the environment that psutil reads.
    """
    return {MARK: folder, "SPT_NOENV": "1"}


def marked_processes(folder: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == folder and process.pid != os.getpid():
                found.append(process)
    return found


def clean_up(folder: str) -> None:
    """Kill the processes that are marked with `folder`, and remove it."""
    for _ in range(100):  # A process may start another before it is killed.
        if not (processes := marked_processes(folder)):
            break
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, 0.1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.readline()
    clean_up(sys.argv[1])
