"""An experiment's trials in this process, where starting Ray's workers would double the time."""

import os
import tempfile
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import torch

from rayirl.agents.loop import OffPolicyLoop
from rayirl.core.training import Budget
from rayirl.service.experiments.source import Source
from rayirl.service.running.plan import make_plan


def local_sweep(**experiment):
    """As `common.sweep`. Each trial has its `metrics`, and the folder of its `model`."""
    torch.set_num_threads(1)
    folder = Path(tempfile.mkdtemp(dir=os.environ["RAYIRL_HOME"]))
    trials = []
    for record in make_plan(Source.of(experiment, ())).create(folder).trials.values():
        (outcome := _train(record.trial)).model.save(record.model)
        trials.append(SimpleNamespace(metrics=outcome.metrics, model=record.model))
    return trials


def _train(trial):
    if trial.spec.rllib_name and not trial.tasks:
        params = trial.spec.params.parse(trial.params)
        loop = OffPolicyLoop.local(trial.env, params, trial.seed, trial.demos)
        if initial := trial.initial_model():
            loop.warm_start(initial[1])
        return resolve_name(trial.spec.evaluator)(trial, loop.run(trial.stop.env_steps)).finish()
    training, metrics = resolve_name(trial.spec.training)(trial), {}
    while not trial.stop.reached(metrics):
        metrics = training.step(Budget.of(trial.stop, 0))
    return training.finish()
