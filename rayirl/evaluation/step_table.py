"""A recorded episode as a CSV table, with a row for each step."""

import csv
import io
import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from rayirl.envs.encoding import Encoding, Part
from rayirl.envs.feature_names import feature_names
from rayirl.evaluation.recording import Recording

MAX_ENTRIES = 1_000
"""The most entries of an observation that get a column, and the most legal actions in a cell."""
PERCENTS = (5, 25, 50, 75, 95)
BATCH = 256

Columns = dict[str, Sequence[Any]]


def step_table(recording: Recording, logged_names: Sequence[str] = ()) -> tuple[bytes, list[str]]:
    """Return the table and notes on it. `logged_names` are a log's names for the observation."""
    episode, encoding = recording.episode, recording.model.encoding
    steps = np.arange(len(episode.rewards))
    is_last = steps == steps[-1]
    columns = _action_columns(recording) | {
        "reward": episode.env_rewards,
        "return_so_far": np.cumsum(episode.env_rewards).tolist(),
        "terminated": (is_last & episode.terminated).astype(int).tolist(),
        "truncated": (is_last & (not episode.terminated)).astype(int).tolist(),
    }
    columns |= _predictions(recording)
    shown, names = _shown_parts(encoding), iter(feature_names(encoding, logged_names))
    features: Columns = {}
    for part in encoding.parts:
        own_names = list(islice(names, math.prod(part.shape)))
        if part in shown:
            for name, values in zip(own_names, _values(part, recording), strict=True):
                while name in {"step", *columns, *features}:
                    name = f"observation.{name}"
                features[name] = values
    left_out = ", ".join(part.name for part in encoding.parts if part not in shown)
    notes = [f"The table leaves out images and long arrays: {left_out}."] if left_out else []
    return _to_csv({"step": steps.tolist()} | features | columns), notes


def _shown_parts(encoding: Encoding) -> list[Part]:
    """Return the parts that are not images, smallest first, up to `MAX_ENTRIES` in all."""
    parts = [part for part in encoding.parts if part.path not in encoding.images]
    parts.sort(key=lambda part: math.prod(part.shape))
    totals = np.cumsum([math.prod(part.shape) for part in parts])
    return [part for part, total in zip(parts, totals, strict=True) if total <= MAX_ENTRIES]


def _values(part: Part, recording: Recording) -> np.ndarray:
    """Return a part's values as the env gave them, as [entries, steps]."""
    values = np.array([np.ravel(part.pick(obs)) for obs in recording.observations]).T
    return values.astype(int) if values.dtype == bool else values


def _action_columns(recording: Recording) -> Columns:
    entries, actions = np.array(list(map(np.ravel, recording.actions))).T, recording.model.actions
    names = [f"action[{i}]" for i in range(len(entries))] if len(entries) > 1 else ["action"]
    columns: Columns = dict(zip(names, entries, strict=True))
    if recording.episode.first_mask is not None and (actions.count or 0) <= MAX_ENTRIES:
        legal = (actions.at(np.flatnonzero(mask)) for mask in recording.episode.masks)
        columns["legal_actions"] = [str(np.asarray(each).tolist()) for each in legal]
    return columns


def _predictions(recording: Recording) -> Columns:
    """Return the mean and the quantiles of the discounted return of each step's action."""
    if not (model := recording.predictor):
        return {}
    percents, batches = PERCENTS if model.is_distributional else (), []
    for start in range(0, len(recording.actions), BATCH):
        steps = range(len(recording.actions))[start : start + BATCH]
        z: Any = model.returns_along(recording.episode, steps)
        batches.append([z.mean.numpy(), *(z.icdf(each / 100).numpy() for each in percents)])
    prefix = "predicted" if model.predicts_env_reward else "predicted_learnt"
    names = [f"{prefix}_mean", *(f"{prefix}_q{each:02}" for each in percents)]
    return dict(zip(names, np.concatenate(batches, 1), strict=True))


def _to_csv(columns: Columns) -> bytes:
    """Write a table whose header a spreadsheet neither runs as a formula nor decodes wrongly."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(f"'{name}" if name.lstrip()[:1] in tuple("=+-@") else name for name in columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")
