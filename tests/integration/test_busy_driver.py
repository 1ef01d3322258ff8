"""Trials do not wait for the driver, and the driver does no more than it must."""

import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from commands import assert_mirrored

import rayirl
from rayirl.io import fs
from rayirl.service import sweep
from rayirl.service.mirroring import tracking
from rayirl.service.mirroring.mirror import Mirror
from rayirl.service.records import lease
from rayirl.service.records.record import SweepRecord
from rayirl.service.running import attempt, executors, tune_executor, worker
from rayirl.service.running.progress import ProgressDisplay

TOY = {"name": "toy", "env": "rayirl/Modes-v0", "algorithm": "dqn", "evaluation": {"episodes": 2}}
TOY |= {"params": {"hidden": [8], "steps_per_update": 40}, "stop": {"env_steps": 5000}}

pytestmark = pytest.mark.usefixtures("local_ray", "home")


def test_a_trial_finishes_while_the_driver_is_held_up():
    updates = []

    def hold_up(display, trial_id, update):
        updates.append(update)
        deadline = time.monotonic() + 120
        while display.record.trials[trial_id].status()["status"] != "finished":
            assert time.monotonic() < deadline, "the trial waits for the driver"
            time.sleep(0.2)

    with (
        executors.using(tune_executor.run_trials),
        patch.object(ProgressDisplay, "update", hold_up),
    ):
        (trial,) = rayirl.run(TOY | {"stop": {"seconds": 4}}, quiet=True).trials
    first, last = updates
    assert (first.began_at, first.ended, last.ended) == (0, False, True)
    assert last.metrics["env_steps"] == trial.metrics["env_steps"] > first.metrics["env_steps"]
    assert_mirrored(tracking.connect().get_run(trial.mlflow_run_id), trial.metrics)


@pytest.fixture
def job(monkeypatch):
    monkeypatch.setattr(attempt, "REPORT_SECONDS", 0)
    record = sweep.check(TOY).create()
    with lease.holding(record.folder) as held:
        yield attempt.Job.of(record, *record.trials.values(), held)


def test_only_the_start_and_the_end_are_reported_before_a_report_is_due(job):
    trainable = worker.TrialWorker({"job": replace(job, report_seconds=1000)})
    reports = [trainable.step()["report"] for _ in range(3)]
    found = [(each.metrics["env_steps"], each.finishing, each.ended) for each in reports]
    assert found == [(1000, False, False), (5000, True, False), (5000, False, True)]


def test_an_error_between_steps_is_raised_by_the_next(job):
    trainable = worker.TrialWorker({"job": job})
    trainable.step()
    with patch.object(attempt.Attempt, "step", side_effect=RuntimeError("retry it")):
        trainable.train_between_steps()
    with pytest.raises(RuntimeError, match="retry it"):
        trainable.step()
    trainable.cleanup()


def test_reports_thin_out_as_more_trials_run():
    few, many = (tune_executor._Callback(None, slots) for slots in (2, 1_000))
    assert (few.report_seconds, many.report_seconds) == (0.1, 50)
    few.last_checked = dict.fromkeys(range(400), 0)  # The cluster has grown.
    assert few.report_seconds == 20


def test_the_mirror_reads_only_new_rows_and_survives_a_retry(job):
    record, journal = SweepRecord.find("toy"), job.journal()
    journal.set_status("running")

    def add(*iterations):
        for number in iterations:
            journal.add_row({"iterations": number, "env_steps": number, "x": np.random.random()})
        with patch.object(fs, "read", wraps=fs.read) as read:
            assert mirror.sync(record.trials, live=True) is None
        starts = [
            call.args[1:] for call in read.mock_calls if call.args[0] == journal.record.metrics
        ]
        return sum(journal.record.metrics.stat().st_size - sum(start) for start in starts)

    with tracking.mlflow_settings():
        mirror = Mirror(record)
        add(*range(1, 100)), add(100)
        assert 0 < add(101) < journal.record.metrics.stat().st_size / 30
        journal.truncate_rows(50)
        add(), add(*range(51, 104))
        journal.truncate_rows(90)
        add(*range(91, 110))
        history = mirror.client.get_metric_history(mirror.runs[journal.record.id], "x")
    assert sorted(each.step for each in history) == list(range(1, 110))
