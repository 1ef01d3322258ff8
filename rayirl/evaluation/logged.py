"""`rayirl evaluate --dataset`: off-policy evaluation of a stored model on a log."""

from typing import NamedTuple

import numpy as np

from rayirl.core.model import Player
from rayirl.data.demos.source import DatasetSource
from rayirl.data.stored_dataset import read_for_evaluation
from rayirl.evaluation.off_policy import OffPolicyEvaluation, max_steps
from rayirl.evaluation.trial_dataset import NO_MASKS

DEFAULT_GAMMA = 0.99
DISCOUNTED = (
    f"The model has no discount, and logged episodes stop at a time limit, so gamma is "
    f"{DEFAULT_GAMMA}. For another, give --gamma."
)


class LoggedEvaluation(NamedTuple):
    evaluation: OffPolicyEvaluation
    notes: list[str]


def evaluate_on_log(
    model: Player, source: DatasetSource, gamma: float | None, updates: int, seed: int
) -> LoggedEvaluation:
    """Estimate the model's return under the logged rewards, by default at its own gamma."""
    dataset, notes = read_for_evaluation(source, model.encoding, model.actions)
    if model.needs_mask and not (dataset := dataset.with_masks()).is_masked:
        notes.append(NO_MASKS)
    order = np.random.default_rng(seed).permutation(len(dataset.ends))
    steps = dataset.episodes(order, max_steps(model.encoding.width))
    if len(steps) < len(dataset):
        notes.append(f"Random episodes with {len(steps):,} of the {len(dataset):,} steps are used.")
    if gamma is None:
        gamma = model.gamma
        if gamma == 1 and not dataset.terminated[dataset.ends - 1].all():
            gamma, notes = DEFAULT_GAMMA, [*notes, DISCOUNTED]
    evaluation = OffPolicyEvaluation(model, steps, gamma, updates, seed=seed)
    return LoggedEvaluation(evaluation, notes + evaluation.notes())
