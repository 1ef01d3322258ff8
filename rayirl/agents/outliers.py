"""Finding rare outcomes that training saw and the predicted distributions leave out."""

import torch
from torch import Tensor

from rayirl.returns.distribution import ReturnDistribution

LEVELS, MARGIN = [1e-4, 0.5, 1 - 1e-4], 1.0
"""The margin is in the network's unit, a fifth of the largest return seen."""
MIN_OUTLIERS, SMALLEST_SHARE = 5, 5e-4


def outlier_sides(
    predicted: ReturnDistribution, later: ReturnDistribution, reward: Tensor, discount: Tensor
) -> Tensor:
    """Mark the transitions whose target lies far outside the predicted range: -1 below, 1 above.

    All are batches [B]. The target is reward + discount * the median of `later`.
    """
    levels = torch.tensor(LEVELS, device=reward.device)
    lowest, _, highest = predicted.quantiles(levels)
    target = reward + discount * later.quantiles(levels)[1]
    return (target > highest + MARGIN).int() - (target < lowest - MARGIN).int()


def outlier_notes(sides: Tensor, remedies: tuple[str, ...]) -> list[str]:
    """Say if outliers are several times commoner than the predictions allow."""
    most = max(MIN_OUTLIERS, SMALLEST_SHARE * len(sides))
    missed = [
        name for side, name in ((-1, "losses"), (1, "gains")) if (sides == side).sum() >= most
    ]
    if not missed:
        return []
    return [
        f"Training saw rare, large {' and '.join(missed)} that the model predicts cannot happen, "
        "so its tails and means are off. "
        f"To try: {'; '.join(['train for longer', *remedies])}."
    ]
