"""Sweeps whose trials follow a formula in place of training, with the real scheduler and record."""

import math
import random

from rayirl.io import storage
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.running import extension
from rayirl.service.running.scheduler import Scheduler, TrialUpdate
from rayirl.service.sweep import check

BASE = {"env": "CartPole-v1", "algorithm": "flow_dqn", "stop": {"env_steps": 10_000}}
STEPS_PER_ITERATION, STEPS_PER_UPDATE = 1000, 4


def planned(name, **experiment):
    """Create the record of a sweep that has not started."""
    return check(BASE | {"name": name} | experiment).create()


def played(record, score, turns=math.inf, order=0, slots=3):
    """Simulate the sweep's unfinished trials, and return its record.

    `score(trial, env_steps)` returns a number, None for no metric, or an exception to fail with.
    Up to `slots` trials run at once, and they stop in a random order whose seed is `order`. The
    sweep is interrupted after `turns` of them have ended or paused.
    """
    scheduler = Scheduler(record, extension.reopen(record), lambda *_: None)
    running, rng = [], random.Random(order)
    while turns > 0 and (running or not scheduler.is_over):
        while len(running) < slots and (work := scheduler.next()):
            running.append(work)
        if running:
            trial, until = running.pop(rng.randrange(len(running)))
            paused = _train(trial, until, score) == "pending"
            scheduler.receive(trial.id, TrialUpdate(ended=not paused, paused=paused))
        turns -= 1
        can_progress = running or scheduler.queue or scheduler.proposer.left
        assert can_progress or not scheduler.waiting, "The scheduler is deadlocked."
    return SweepRecord(record.folder)


def _train(record, until, score):
    """Write a trial's rows up to the fraction `until` of its stop, and return its new status."""
    trial, metrics = record.stored, record.latest_metrics()
    while trial.stop.fraction_done(metrics) < until:
        steps = metrics.get("env_steps", 0) + STEPS_PER_ITERATION
        if isinstance(value := score(trial, steps), Exception):
            record.set_status("failed", error=str(value))
            return "failed"
        metrics = {"env_steps": steps, "updates": steps // STEPS_PER_UPDATE}
        metrics |= {} if value is None else {"eval/return_mean": value}
        Journal(record, lease=record.description).add_row(metrics)
    status = "finished" if until == 1 else "pending"
    if status == "finished":
        storage.write_model(record.model, {}, {})
    record.set_status(status)
    return status
