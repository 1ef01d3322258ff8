"""The gradient of an MLP Q-network, written out. At this size, autograd's overhead dominates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rayirl.agents.q_network import QNetwork
from rayirl.nn.layers import MLP

_aten = torch.ops.aten


def supports(network: QNetwork) -> bool:
    """Return whether the network has exactly the layers that `gradients` differentiates."""
    is_mlp = type(network.trunk) is MLP and network.trunk.layer_norm and not network.encoder
    return is_mlp and network.family.parameter_free


@torch.no_grad()
def gradients(
    network: QNetwork,
    inputs: Tensor,
    action: Tensor,
    targets: Tensor,
    weight: Tensor,
    penalty: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Return the losses [B], and the gradient of their weighted sum for each Q-parameter.

    `action` [B, 1, P] repeats each transition's action, as an index into the outputs. A `penalty`
    maps all outputs [B, A, P] to further losses [B], which count only in the gradient.
    """
    head, x, activations = network.head, inputs, list[tuple[Any, ...]]()
    layer: Any
    for layer in network.trunk:
        matrix = layer.weight
        linear = torch.addmm(layer.bias, x, matrix.T)
        y, mean, rstd = torch.native_layer_norm(linear, linear.shape[1:], None, None, 1e-5)
        activations.append((matrix, x, linear, mean, rstd))
        x = y.relu_()
    outputs = head(x)
    chosen = outputs.gather(1, action).squeeze(1)
    losses, chosen_grad = network.family.loss_and_gradient(chosen, targets, weight)
    grad = torch.zeros_like(outputs).scatter_(1, action, chosen_grad[:, None])
    if penalty:
        with torch.enable_grad():
            grad += torch.autograd.grad(penalty(outputs.requires_grad_()), outputs, weight)[0]
    if head.dueling:
        value_grad = grad.sum(1, keepdim=True)
        grad = torch.cat([value_grad, grad - value_grad / head.shape[0]], 1)
    grad, next_matrix = grad.flatten(1), head.linear.weight
    last_first = [grad.sum(0), grad.T @ x]
    for matrix, layer_input, linear, mean, rstd in reversed(activations):
        grad = _aten.threshold_backward.default(grad @ next_matrix, x, 0)
        grad = _aten.native_layer_norm_backward.default(
            grad, linear, linear.shape[1:], mean, rstd, None, None, [True, False, False]
        )[0]
        next_matrix, x = matrix, layer_input
        last_first += [grad.sum(0), grad.T @ x]
    return losses, last_first[::-1]
