"""The gradient of a plain Q-network, written out. At this size autograd costs more than sums."""

from typing import Any

import torch
from torch import Tensor

from rayirl.agents.network import QNetwork

_aten = torch.ops.aten


def is_plain(network: QNetwork) -> bool:
    """A trunk, and a head that is one linear layer."""
    return not network.convolutions and len(list(network.head.parameters())) == 2


@torch.no_grad()
def gradients(
    network: QNetwork, features: Tensor, taken: Tensor, targets: Tensor, weight: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Losses [B], and the gradient of their weighted sum for each of the network's parameters.

    `taken` [B, 1, P] repeats each row's action.
    """
    head, x, tape = network.head, features, list[tuple[Any, ...]]()
    layer: Any
    for layer in network.trunk:
        matrix = layer.weight
        sums = torch.addmm(layer.bias, x, matrix.T)
        y, mean, gain = torch.native_layer_norm(sums, sums.shape[1:], None, None, 1e-5)
        tape.append((matrix, x, sums, mean, gain))
        x = y.relu_()
    outputs = head(x)
    losses, slope = head.loss_and_slope(outputs.gather(1, taken).squeeze(1), targets, weight)
    slope = slope[:, None]
    back = torch.zeros_like(outputs).scatter_(1, taken, slope)
    if head.dueling:
        back = torch.cat([slope, back - slope / head.shape[0]], 1)
    back, matrix = back.flatten(1), head.linear.weight
    found = [back.sum(0), back.T @ x]
    for earlier, inputs, sums, mean, gain in reversed(tape):
        back = _aten.threshold_backward.default(back @ matrix, x, 0)
        back = _aten.native_layer_norm_backward.default(
            back, sums, sums.shape[1:], mean, gain, None, None, [True, False, False]
        )[0]
        matrix, x = earlier, inputs
        found += [back.sum(0), back.T @ x]
    return losses, found[::-1]
