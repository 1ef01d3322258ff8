"""Stretches of consecutive steps, whose returns `objective: dominance` compares."""

import math

import torch
from torch import Tensor

MAX_STEPS = 32


def window_length(gamma: float) -> int:
    """Return the number of steps that holds most of a discounted return, up to a limit."""
    return min(math.ceil(2 / (1 - gamma)), MAX_STEPS)


def windows(first: Tensor, successor: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Follow each of the steps `first` [B], and return indices and discounts [B, length].

    `successor` holds the index of each step's next one, or -1 at an episode's end. Past that,
    the discount is 0.
    """
    indices, discounts = [first], [torch.ones_like(first, dtype=torch.float32)]
    for _ in range(window_length(gamma) - 1):
        following = successor[indices[-1]]
        indices.append(torch.where(following >= 0, following, indices[-1]))
        discounts.append(gamma * discounts[-1] * (following >= 0))
    return torch.stack(indices, 1), torch.stack(discounts, 1)
