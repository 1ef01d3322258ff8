"""The Tune trainable that runs any method's trial and keeps its record."""

import logging
import math
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ray import tune

from rayirl import storage
from rayirl.algorithms.catalogue import find_method
from rayirl.algorithms.trial import Metrics, Training
from rayirl.envs.episodes import check_api
from rayirl.errors import EnvError, InputError, describe
from rayirl.service.record import TrialRecord
from rayirl.service.streams import sending

CHECKPOINT_SECONDS = 60


class TrialWorker(tune.Trainable):
    """Restores from the record, never from Tune's own state, so a retry needs nothing from Tune."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(config["job"]["bundles"], config["job"]["strategy"])

    def setup(self, config: dict[str, Any]) -> None:
        job = config["job"]
        self.record, self.retry_errors = TrialRecord(Path(job["folder"])), job["retry_errors"]
        self.training: Training | None = None
        self.saved_at = time.monotonic()
        # Keep the trial's log for what concerns its user: RLlib warns about its own workings.
        for name in ("ray", "ray.rllib"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", ".*Overriding environment rllib")
        self.progress: Metrics = {"iterations": 0, "seconds": 0.0}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        with self._logging():
            try:
                return self._advance()
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                if self.retry_errors:
                    raise RuntimeError(cause_of(error)) from None
                self.record.set_status("failed", error=cause_of(error))
                self.cleanup()
                return {"done": True, "metrics": {}}

    def cleanup(self) -> None:
        training, self.training = self.training, None
        if training:
            with suppress(
                Exception
            ):  # The result is recorded; an env that cannot close is no loss.
                training.close()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune asks for one when a trial ends. The record has it already."""

    def _advance(self) -> dict[str, Any]:
        training, stop = self.training or self._start(), self.record.trial.stop
        began = time.monotonic()
        metrics = training.step((stop.seconds or math.inf) - self.progress["seconds"])
        self.progress["iterations"] += 1
        self.progress["seconds"] += time.monotonic() - began
        metrics |= self.progress
        done = stop.reached(metrics)
        notes: list[str] = []
        if done:
            metrics |= self._export(training, notes)
        metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self.record.add_row(metrics)
        if done or time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            state = {"progress": self.progress, "training": training.state()}
            self.record.add_checkpoint(int(self.progress["iterations"]), state)
            self.saved_at = time.monotonic()
        if done:
            self.record.set_status("finished", notes=notes)
            self.cleanup()
        return {"done": done, "metrics": metrics}

    def _start(self) -> Training:
        self.record.set_status("running")
        trial = self.record.trial
        if trial.env:
            with trial.env.make() as env:
                check_api(env)
        training: Training = resolve_name(find_method(trial.algorithm).training)(trial)
        self.training = training
        for path in self.record.checkpoints():
            state = storage.read_checkpoint(path)
            # A last checkpoint means that the worker died while ending. Take the end again.
            if not trial.stop.reached(
                self.record.rows()[state["progress"]["iterations"] - 1]["metrics"]
            ):
                training.restore(state["training"])
                self.progress = state["progress"]
                break
        self.record.keep_rows(int(self.progress["iterations"]))
        return training

    def _export(self, training: Training, notes: list[str]) -> Metrics:
        outcome = training.finish()
        with storage.replacing(self.record.model) as scratch:
            outcome.model.save(scratch)
        for name, figure in outcome.figures.items():
            with storage.replacing(self.record.figures / f"{name}.png") as scratch:
                figure.savefig(scratch, format="png", dpi=110)
        notes += outcome.notes
        return outcome.metrics

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """What the user's env prints goes to the trial's own log."""
        with self.record.log.open("a", 1, "utf-8", "replace") as log, sending(log, log):
            yield


def cause_of(error: BaseException) -> str:
    """One line on the error, under any wrapping by Ray."""
    while isinstance(getattr(error, "cause", None), BaseException):
        error = error.cause  # type: ignore[attr-defined]
    return (str(error) if isinstance(error, EnvError | InputError) else describe(error))[:2000]
