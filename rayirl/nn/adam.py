"""Adam on torch's fused kernel."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from rayirl.io.storage import State

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """Adam with the default betas, given its gradients and learning rate at each step.

    `torch.optim.Adam` imports torch's compiler (2 s, 70 MB), and spends most of a step in Python.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.moments = {
            "first": [torch.zeros_like(each) for each in self.parameters],
            "second": [torch.zeros_like(each) for each in self.parameters],
            "steps": [each.new_zeros(()) for each in self.parameters],
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        first, second, steps = self.moments.values()
        # The fused kernel ignores strides, and a channels-last image gives its gradient others.
        gradients = [each.contiguous() for each in gradients]
        adam(
            *(self.parameters, gradients, first, second, [], steps),
            lr=lr,
            beta1=BETA1,
            beta2=BETA2,
            eps=EPSILON,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
            fused=True,
        )

    def minimize(self, loss: Tensor, lr: float) -> None:
        """Take one step down the gradient of a scalar `loss`."""
        self.step(torch.autograd.grad(loss, self.parameters), lr)

    def state(self) -> State:
        return {
            name: [each.to("cpu", copy=True).numpy() for each in tensors]
            for name, tensors in self.moments.items()
        }

    def restore(self, state: State) -> None:
        for name, tensors in self.moments.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(torch.tensor(saved))
