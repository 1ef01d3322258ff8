"""The params, metrics and datasets of a sweep's MLflow runs, as MLflow's entities."""

import json
import zlib
from collections.abc import Iterator
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param

from rayirl.core.training import Metrics
from rayirl.core.trial import Trial
from rayirl.report.comparison import Comparison
from rayirl.report.ranking import iqm
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.results import TrialResult, label
from rayirl.service.records.rows import Row, training_metrics

PARAM_LENGTH, METRIC_NAME_LENGTH = 6_000, 200
SCORE = "score"
"""The final value of a trial's `tune.metric`, under one name for every algorithm."""


def run_name(trial: Trial) -> str:
    """Name a trial's run. The seed is first, since MLflow's pages cut long names."""
    return f"seed={trial.seed} {label(trial.swept, trial.algorithm)}"


def params(trial: Trial) -> list[Param]:
    settings = trial.params | trial.model_dump(include={"algorithm", "seed", "config_id"})
    if env := trial.env:
        settings |= {f"env_config.{key}": value for key, value in env.config.items()}
        settings |= {"env": env.id} | ({"wrappers": env.wrappers} if env.wrappers else {})
    settings = trial.swept | settings | trial.inputs
    return list({_key(k): Param(_key(k), _text(v)) for k, v in settings.items()}.values())


def metrics(row: Row) -> Metrics:
    """Return a row's point on each training curve, and any exported model's as `model/...`."""
    exported = row["metrics"] if "model/env_steps" in row["metrics"] else {}
    scores = {f"model/{k}": x for k, x in exported.items() if k.startswith(("eval/", "truth/"))}
    return {metric_key(name): x for name, x in (training_metrics(row) | scores).items()}


def metric_key(name: str) -> str:
    """Return a metric's name as a key that MLflow accepts, since it may hold a user's text.

    A name that had to change ends in its checksum, so that two such names stay apart.
    """
    parts = [_key(part, ":") if part.strip(".") else "_" for part in name.split("/")]
    key = "/".join(parts)[:METRIC_NAME_LENGTH]
    return key if key == name else f"{key} {zlib.crc32(ascii(name).encode()):08x}"


def score(result: TrialResult, metric: str, time: float, step: float) -> list[Metric]:
    """Return a finished trial's score, if it has one, as the metric `SCORE`."""
    if result.status != "finished" or metric not in result.metrics:
        return []
    return [Metric(SCORE, result.metrics[metric], int(time * 1000), int(step))]


def swept_numbers(trial: Trial, time: float) -> list[Metric]:
    """Return the numeric swept settings as the metrics `swept/...`.

    MLflow sorts params as text, which puts 1e-05 after 0.1, but it sorts metrics as numbers.
    """
    return [Metric(key, value, int(time * 1000), 0) for key, value in numeric_swept(trial).items()]


def numeric_swept(trial: Trial) -> Metrics:
    return {
        _key(f"swept/{_key(name)}", "/"): value
        for name, value in trial.swept.items()
        if type(value) in (int, float) and abs(value) < 1e300
    }


def training_data(record: SweepRecord, trial: Trial) -> list[DatasetInput]:
    """Return the trial's demonstrations and its dataset, where it has them, as MLflow datasets."""
    given = {trial.dataset: trial.inputs["dataset"]} if trial.dataset else {}
    if trial.demos and (data := trial.spec.data):
        given[trial.demos] = data.value_in(trial.inputs | {"params": trial.params})
    for task, setting in zip(trial.tasks, trial.inputs.get("tasks", ()), strict=False):
        given[task.demos] = setting["demos"]
    inputs = []
    for path, setting in given.items():
        digest = path.rpartition("-")[2].partition(".")[0]
        source = json.dumps({"uri": str(record.folder / path)})
        dataset = Dataset(
            _text(setting)[:500], digest, "s3" if "://" in source else "local", source
        )
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", "training")]))
    return inputs


def curves(comparison: Comparison, time: float) -> Iterator[Metric]:
    """Yield each configuration's learning curve, as the IQM over its seeds.

    The number of seeds is in the key, since `resume` can add seeds and logged points are final.
    """
    metric = metric_key(comparison.curve_metric[:50])
    for group in comparison.groups:
        steps, values = group.curves(comparison.curve_metric)
        if len(values) > 1:
            where = f" on {group.env}" if len(comparison.envs) > 1 else ""
            name = _key(f"{group.label}{where}".replace("=", ":"), ":")[:150]
            key = f"{metric}/IQM of {len(values)} seeds/{name} {group.config_id}"
            for step, value in zip(steps.tolist(), iqm(values.T).tolist(), strict=True):
                yield Metric(key, value, int(time * 1000), int(step))


def _key(name: str, also: str = "") -> str:
    """Replace the characters that MLflow does not allow in a key, except those in `also`.

    MLflow refuses a whole batch for one such character, or for a key that looks like a path.
    """
    return "".join(c if c.isalnum() or c in "_-. " + also else "_" for c in name)[:250]


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:PARAM_LENGTH]
