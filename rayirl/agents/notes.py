"""Warnings about a learner's predictions, found by checking them on its replay buffer."""

import math

import torch
from torch import Tensor

from rayirl.agents.learner import Learner
from rayirl.returns.distribution import ReturnDistribution

MAX_TRANSITIONS, MAX_BATCHES = 30_000, 8
LEVELS = [1e-4, 0.5, 1 - 1e-4]
MARGIN = 1.0
"""How far outside the predicted range an outlier lies: a fifth of the largest return seen."""
MIN_OUTLIERS, MIN_OUTLIER_FRACTION = 5, 5e-4
MAX_SCALE_CHANGE = 8
BUFFER_ON_HOST = (
    "The replay buffer would take over half of the GPU's free memory, so it was kept in main "
    "memory, which is slower. To keep it on the GPU, lower params.buffer_size."
)


@torch.no_grad()
def training_notes(learner: Learner) -> list[str]:
    if not learner.updates:
        return []
    if not learner.max_abs_return:
        return ["No reward but 0 was seen, so the returns mean nothing. Raise the stop."]
    sample = learner.replay.uniform(1_024, torch.Generator().manual_seed(0))
    sizes = learner.rewards(sample).abs() / float(learner.network.return_scale)
    typical_reward = float(sizes[sizes > 0].median()) if sizes.any() else math.inf
    family = learner.updater.target.family
    # With memory, the replayed steps lack the budgets that their predictions depend on.
    can_check = family.is_distributional and not learner.params.has_memory
    outliers = _outlier_notes(learner) if can_check else []
    return (
        family.notes(typical_reward)
        + outliers
        + learner.exploration.notes()
        + learner.rewards.notes()
        + _warm_start_notes(learner)
        + ([BUFFER_ON_HOST] if learner.replay.is_too_large else [])
    )


def _warm_start_notes(learner: Learner) -> list[str]:
    """Warn if the returns are of another size than those that the starting model was fitted to."""
    sizes = learner.warm_abs_return, learner.own_abs_return
    if not learner.is_warm or max(sizes) < MAX_SCALE_CHANGE * min(sizes):
        return []
    return [
        f"The returns are far {'smaller' if sizes[1] < sizes[0] else 'larger'} than those of the "
        "model of init_from, whose values and range then mislead. Compare with a cold start."
    ]


def outlier_sides(
    z: ReturnDistribution, next_z: ReturnDistribution, reward: Tensor, discount: Tensor
) -> Tensor:
    """Mark the transitions whose target lies far outside the range of `z`: -1 below, 1 above.

    All are batches [B]. The target is reward + discount * the median of `next_z`.
    """
    levels = torch.tensor(LEVELS, device=reward.device)
    lowest, _, highest = z.quantiles(levels)
    target = reward + discount * next_z.quantiles(levels)[1]
    return (target > highest + MARGIN).int() - (target < lowest - MARGIN).int()


def _outlier_notes(learner: Learner) -> list[str]:
    """Warn if the newest transitions hold far more outliers than the predictions allow."""
    network = learner.network
    family = learner.network.family
    batch_size = max(1, learner.max_sampled_at_once)
    count = min(len(learner.replay), MAX_TRANSITIONS, MAX_BATCHES * batch_size)
    sides = []
    for index in learner.replay.ring.newest_index(count).split(batch_size):
        batch = learner.replay.n_step_batch(index, learner.scaled_rewards)
        z = family.distribution(network.outputs(batch.transitions.obs, batch.transitions.action))
        next_z = family.distribution(learner.updater.next_outputs(batch))
        sides += outlier_sides(z, next_z, batch.reward, batch.discount).tolist()
    threshold = max(MIN_OUTLIERS, MIN_OUTLIER_FRACTION * count)
    missed = [
        name for side, name in ((-1, "losses"), (1, "gains")) if sides.count(side) >= threshold
    ]
    if not missed:
        return []
    return [
        f"Training saw rare, large {' and '.join(missed)} that the model predicts cannot happen, "
        "so its tails and means are off. "
        f"To try: {'; '.join(['train for longer', *family.remedies])}."
    ]
