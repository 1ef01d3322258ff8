"""The Tune trainable that runs any method's trial."""

import logging
import warnings
from typing import Any

from ray import tune

from rayirl.errors import StorageError
from rayirl.io import fs
from rayirl.service.running.attempt import Attempt, Job, TrialUpdate


class TrialWorker(tune.Trainable):
    """Restores from the record, never from Tune's own state, so a retry needs nothing from Tune."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        reservation = config["job"].reservation
        return tune.PlacementGroupFactory(reservation.bundles, reservation.strategy)

    def setup(self, config: dict[str, Any]) -> None:
        self.job: Job = config["job"]
        self.attempt: Attempt | None = None
        # Keep the trial's log for what concerns its user: RLlib warns about its own workings.
        for name in ("ray", "ray.rllib"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", ".*Overriding environment rllib")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            with fs.using(self.job.folder, "write"):
                self.attempt = self.attempt or Attempt(self.job)
                report = self.attempt.step()
        except StorageError as error:
            report = TrialUpdate(halt=str(error))
        if done := report.ended or report.paused or bool(report.halt):
            self.cleanup()
        return {"done": done, "report": report}

    def cleanup(self) -> None:
        attempt, self.attempt = self.attempt, None
        if attempt:
            attempt.close()
