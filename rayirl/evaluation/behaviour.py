"""An estimate of the policy that wrote a log, to tell which actions the log supports."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from rayirl.envs.actions import Actions
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.layers import MLP

UPDATES, BATCH_SIZE, LEARNING_RATE, HIDDEN = 800, 256, 3e-3, (64, 64)
BINS = 8
"""Each entry of a Box is classified into this many bins, over the range in the log."""
MIN_PROPENSITY = 0.05
"""An action is supported if its probability is this fraction of what uniform noise gives it."""


def supported(
    features: np.ndarray,
    logged: np.ndarray,
    queries: np.ndarray,
    asked: np.ndarray,
    actions: Actions,
) -> np.ndarray:
    """Return a mask [Q] of the `asked` actions that the logging policy takes at their `queries`.

    A classifier learns the `logged` actions from the `features` [N, F] of their states. For a Box,
    every entry must be supported.
    """
    labels, wanted = (torch.tensor(_classes(x, logged, actions)) for x in (logged, asked))
    classes, inputs = actions.count or BINS, torch.tensor(features)
    with seeded(0):
        network = MLP(inputs.shape[1], HIDDEN, classes * actions.columns)

        def logits(x: Tensor) -> Tensor:
            return network(x).view(len(x), classes, -1)

        optimizer = Adam(network.parameters())
        for update, index in enumerate(torch.randint(len(inputs), (UPDATES, BATCH_SIZE))):
            loss = cross_entropy(logits(inputs[index]), labels[index])
            optimizer.minimize(loss, LEARNING_RATE * (1 - update / UPDATES))
    with torch.no_grad():
        batches = zip(*(x.split(4_096) for x in (torch.tensor(queries), wanted)), strict=True)
        losses = [cross_entropy(logits(x), y.clamp_min(0), reduction="none") for x, y in batches]
    is_likely = classes * (-torch.cat(losses)).exp() >= MIN_PROPENSITY
    return (is_likely & (wanted >= 0)).all(1).numpy()


def _classes(action: np.ndarray, logged: np.ndarray, actions: Actions) -> np.ndarray:
    """Return the class [B, columns] of each entry, or -1 if it is well outside the logged range."""
    if actions.count:
        return np.where(np.isin(action, logged), action, -1).astype(int)[:, None]
    low = logged.min(0)
    width = np.ptp(logged, axis=0) / BINS + 1e-6 * (np.abs(logged).max(0) + 1e-6)
    position = (action - low) / width
    is_inside = (position > -0.5) & (position < BINS + 0.5)
    return np.where(is_inside, position.clip(0, BINS - 1), -1).astype(int)
