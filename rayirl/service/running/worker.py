"""The Tune trainable that runs a trial of any algorithm."""

import gc
import logging
import math
import time
import warnings
from typing import Any

import ray
from ray import tune

from rayirl.errors import StorageError
from rayirl.io import fs
from rayirl.service.running.attempt import Attempt, Job
from rayirl.service.running.scheduler import TrialUpdate
from rayirl.utils.preemption import exit_on_sigterm


class TrialWorker(tune.Trainable):
    """Runs an `Attempt`, which restores from the sweep's record and never from Tune's state.

    Tune calls `step` again only once the driver has handled the last result. So that training never
    waits for that, the actor fills the gap with calls to itself. They keep training on the main
    thread, which envs and the watchdog need, and let Tune's calls through between them.
    """

    has_queued_call = False

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        reservation = config["job"].reservation
        return tune.PlacementGroupFactory(reservation.bundles, reservation.strategy)

    def setup(self, config: dict[str, Any]) -> None:
        if _is_actor():
            exit_on_sigterm()
        self.job: Job = config["job"]
        self.attempt: Attempt | None = None
        self.unreported: TrialUpdate | None = None
        self.error: Exception | None = None
        """What the next `step` must raise, so that Tune retries the trial."""
        self.reported_at = -math.inf
        # Keep RLlib's warnings about its own internals out of the trial's log.
        for name in ("ray", "ray.rllib"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", ".*Overriding environment rllib")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        gc.collect()  # The last trial's replay buffer and envs are held by reference cycles.
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        """Train until a report is due, and return all that has happened since the last one."""
        while not (self.error or self._report_is_due()):
            self._advance()
        if self.error:
            raise self.error
        assert self.unreported
        update, self.unreported, self.reported_at = self.unreported, None, time.monotonic()
        self._keep_training()
        return {"done": update.is_last, "report": update}

    def train_between_steps(self) -> None:
        self.has_queued_call = False
        if self.attempt and not self.error:
            self._advance()
            self._keep_training()

    def _keep_training(self) -> None:
        if self.attempt and not (self.error or self.has_queued_call):
            self.has_queued_call = self._queue_call()

    def _queue_call(self) -> bool:
        """Have this actor call `train_between_steps` on itself, or return False if it is none."""
        if is_actor := _is_actor():
            ray.get_runtime_context().current_actor.train_between_steps.remote()
        return is_actor

    def _report_is_due(self) -> bool:
        if not (update := self.unreported):
            return False
        is_urgent = update.is_last or update.finishing
        return is_urgent or time.monotonic() >= self.reported_at + self.job.report_seconds

    def _advance(self) -> None:
        """Take one step of the attempt, and add what happened to `unreported`."""
        try:
            with fs.using(self.job.folder, "write"):
                self.attempt = self.attempt or Attempt(self.job)
                update = self.attempt.step()
        except StorageError as error:
            update = TrialUpdate(halt=str(error))
        except Exception as error:
            self.error = error
            return
        self.unreported = self.unreported.followed_by(update) if self.unreported else update
        if update.is_last:
            self.cleanup()

    def cleanup(self) -> None:
        attempt, self.attempt = self.attempt, None
        if attempt:
            attempt.close()


def _is_actor() -> bool:
    return ray.is_initialized() and bool(ray.get_runtime_context().get_actor_id())
