"""The Tune trainable that runs a trial of any algorithm."""

import gc
import logging
import warnings
from typing import Any

from ray import tune

from rayirl.errors import StorageError
from rayirl.io import fs
from rayirl.service.running.attempt import Attempt, Job
from rayirl.service.running.scheduler import TrialUpdate


class TrialWorker(tune.Trainable):
    """Runs an `Attempt`, which restores from the sweep's record and never from Tune's state."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        reservation = config["job"].reservation
        return tune.PlacementGroupFactory(reservation.bundles, reservation.strategy)

    def setup(self, config: dict[str, Any]) -> None:
        self.job: Job = config["job"]
        self.attempt: Attempt | None = None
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
        try:
            with fs.using(self.job.folder, "write"):
                self.attempt = self.attempt or Attempt(self.job)
                update = self.attempt.step()
        except StorageError as error:
            update = TrialUpdate(halt=str(error))
        if done := update.ended or update.paused or bool(update.halt):
            self.cleanup()
        return {"done": done, "report": update}

    def cleanup(self) -> None:
        attempt, self.attempt = self.attempt, None
        if attempt:
            attempt.close()
