"""Sweeps whose trials follow a formula in place of training, through the real scheduler and record."""

import math
import random

from rayirl.io import storage
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.running import extension
from rayirl.service.running.scheduler import Scheduler
from rayirl.service.sweep import check

BASE = {"env": "CartPole-v1", "algorithm": "flow_dqn", "stop": {"env_steps": 10_000}}


def planned(name, **experiment):
    return check(BASE | {"name": name} | experiment).create()


def played(record, score, turns=math.inf, order=0, slots=3):
    """`score(trial, steps)` gives a number, None for no metric, or an exception to fail with."""
    scheduler = Scheduler(record, extension.reopen(record), lambda _: None)
    running, rng = [], random.Random(order)
    while turns > 0 and (running or not scheduler.is_over):
        while len(running) < slots and (turn := scheduler.next()):
            running.append(turn)
        if running:
            trial, until = running.pop(rng.randrange(len(running)))
            scheduler.stopped(trial, _train(trial, until, score) == "pending")
        turns -= 1
        assert running or scheduler.queue or scheduler.proposer.left or not scheduler.resting, (
            "It is stuck."
        )
    return SweepRecord(record.folder)


def _train(record, until, score):
    trial, status = record.stored, "finished" if until == 1 else "pending"
    first, last = record.latest_metrics().get("env_steps", 0), round(trial.stop.env_steps * until)
    for steps in range(first + 1000, last + 1, 1000):
        if isinstance(value := score(trial, steps), Exception):
            record.set_status("failed", error=str(value))
            return "failed"
        metrics = {"env_steps": steps} | ({} if value is None else {"eval/return_mean": value})
        Journal(record, lease=record.description).add_row(metrics)
    if status == "finished":
        storage.write_model(record.model, {}, {})
    record.set_status(status)
    return status
