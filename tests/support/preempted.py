"""An env and an encoder whose process gets one SIGTERM, as on pre-emption."""

import atexit
import os
import signal
import time
from pathlib import Path

import psutil
from sample_envs import Unsound
from torch import nn


def preempt_once(actor, marker):
    """Send a SIGTERM to this process if it is a Ray actor of that class, and `marker` is missing.

    Like numba's functions, this turns an exception from a signal handler into another error.
    """
    if actor not in psutil.Process().cmdline()[0] or Path(marker).exists():
        return
    Path(marker).touch()
    atexit.register(Path(marker).write_text, "its exit handlers ran")
    try:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(10)
    except BaseException as error:
        raise SystemError("returned a result with an exception set") from error


class Env(Unsound):
    def __init__(self, actor, marker, where="step"):
        self.actor, self.marker = actor, marker
        super().__init__(where=where)

    def enter(self, method):
        if method == self.where:
            preempt_once(self.actor, self.marker)


class Encoder(nn.Linear):
    def __init__(self, actor, marker):
        super().__init__(1, 2)
        self.actor, self.marker = actor, marker

    def forward(self, observations):
        if self.training and len(observations) > 2:
            preempt_once(self.actor, self.marker)
        return super().forward(observations)
