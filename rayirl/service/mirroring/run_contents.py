"""The params, metrics and datasets of a sweep's MLflow runs, as MLflow's entities."""

import json
from collections.abc import Iterator
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param

from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import Metrics
from rayirl.core.trial import Trial
from rayirl.report.comparison import Comparison
from rayirl.report.ranking import iqm
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.rows import Row, training_metrics

PARAM_LENGTH = 6_000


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
    return training_metrics(row) | scores


def swept_numbers(trial: Trial, time: float) -> list[Metric]:
    """Return the numeric swept settings as the metrics `swept/...`.

    MLflow sorts params as text, which puts 1e-05 after 0.1, but it sorts metrics as numbers.
    """
    return [
        Metric(_key(f"swept/{_key(name)}", "/"), value, int(time * 1000), 0)
        for name, value in trial.swept.items()
        if type(value) in (int, float) and abs(value) < 1e300
    ]


def demonstrations(record: SweepRecord, trial: Trial) -> list[DatasetInput]:
    """Return the trial's training data, if it has any, as an MLflow dataset."""
    if not (trial.demos and (data := find_algorithm(trial.algorithm).data)):
        return []
    digest = trial.demos.rpartition("-")[2].partition(".")[0]
    source = json.dumps({"uri": str(record.folder / trial.demos)})
    name = _text(data.value_in(trial.inputs | {"params": trial.params}))[:500]
    dataset = Dataset(name, digest, "s3" if "://" in source else "local", source)
    return [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]


def curves(comparison: Comparison, time: float) -> Iterator[Metric]:
    """Yield each configuration's learning curve, as the IQM over its seeds.

    The number of seeds is in the key, since `resume` can add seeds and logged points are final.
    """
    for group in comparison.groups:
        steps, values = group.curves
        if len(values) > 1:
            where = f" on {group.env}" if len(comparison.envs) > 1 else ""
            name = _key(f"{group.label}{where}".replace("=", ":"), ":")[:150]
            key = f"{comparison.curve_metric}/IQM of {len(values)} seeds/{name} {group.config_id}"
            for step, value in zip(steps.tolist(), iqm(values.T).tolist(), strict=True):
                yield Metric(key, value, int(time * 1000), int(step))


def _key(name: str, also: str = "") -> str:
    """Replace the characters that MLflow does not allow in a key, except those in `also`.

    MLflow refuses a whole batch for one such character, or for a key that looks like a path.
    """
    return "".join(c if c.isalnum() or c in "_-. " + also else "_" for c in name)[:250]


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:PARAM_LENGTH]
