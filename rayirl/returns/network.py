"""From encoded observations to a distribution of returns for each action."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.envs.encoding import Encoding
from rayirl.errors import InputError
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.head import Head
from rayirl.returns.params import QParams
from rayirl.storage import Arrays

Network = TypeVar("Network", bound=nn.Module)


class Inputs(nn.Module):
    """Standardises the numbers of a row by all rows seen, and makes its categories one-hot."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    gain: Tensor
    offsets: Tensor

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.numbers, self.one_hot = encoding.numbers, sum(encoding.categories)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(self.numbers, dtype=torch.float64))
        for name in ("shift", "gain"):
            self.register_buffer(name, torch.zeros(self.numbers))
        offsets = torch.tensor([0, *accumulate(encoding.categories)][:-1], dtype=torch.long)
        self.register_buffer("offsets", offsets, persistent=False)

    def observe(self, rows: Tensor) -> None:
        if not self.numbers:
            return
        variance, mean = torch.var_mean(rows[:, : self.numbers].double(), 0, correction=0)
        self.count += len(rows)
        share, gap = len(rows) / self.count, mean - self.mean
        self.mean += share * gap
        self.variance += share * (variance - self.variance + (1 - share) * gap.square())
        self.shift.copy_(self.mean)
        # No epsilon, which would have a scale of its own: a constant number is left out instead.
        self.gain.copy_(torch.where(self.variance > 1e-70, self.variance.rsqrt(), 0))

    def forward(self, rows: Tensor) -> Tensor:
        """[B, width] to [B, features]."""
        parts = []
        if self.numbers:
            parts.append(((rows[:, : self.numbers] - self.shift) * self.gain).clamp_(-10, 10))
        if self.one_hot:
            ones = rows[:, self.numbers :].long() + self.offsets
            parts.append(rows.new_zeros(len(rows), self.one_hot).scatter_(1, ones, 1.0))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class Trunk(nn.ModuleList):
    """Linear, LayerNorm and ReLU, repeated. Without the norm, bootstrapped values collapse."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__(nn.Linear(before, width) for before, width in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        layer: Any
        for layer in self:
            x = nn.functional.linear(x, layer.weight, layer.bias)
            x = torch.layer_norm(x, (layer.out_features,)).relu_()
        return x


class QNetwork(nn.Module):
    """Predicts returns in multiples of `unit`, which the agent fits to the env's rewards."""

    unit: Tensor

    def __init__(self, encoding: Encoding, actions: int, params: QParams) -> None:
        super().__init__()
        self.inputs = Inputs(encoding)
        widths = [encoding.features, *params.hidden]
        self.trunk = Trunk(widths)
        self.head: Head = resolve_name(params.head)(widths[-1], actions, params)
        # Until a reward is seen, the honest prediction is a return of almost exactly 0.
        self.register_buffer("unit", torch.tensor(1e-12, dtype=torch.float64))

    def forward(self, features: Tensor) -> Tensor:
        """From what `inputs` gives to the head's outputs [B, A, P]."""
        return self.head(self.trunk(features))

    @torch.inference_mode()
    def greedy(self, rows: np.ndarray) -> np.ndarray:
        """The index of the best action for each row."""
        return self.head.values(self._outputs(rows)).argmax(-1).cpu().numpy()

    @torch.inference_mode()
    def values(self, rows: np.ndarray) -> np.ndarray:
        """[B, A], what actions are ranked by, in reward units."""
        return self.head.values(self._outputs(rows)).cpu().numpy() * float(self.unit)

    def draw(self, rows: np.ndarray, temperature: float, rng: np.random.Generator) -> np.ndarray:
        """An action for each row, with chances softmax(values / temperature)."""
        values = self.values(rows)
        return (values + temperature * rng.gumbel(size=values.shape)).argmax(-1)

    @torch.no_grad()
    def returns(self, rows: np.ndarray, index: Any = ...) -> ReturnDistribution:
        """Distributions [B, A] in reward units, or the part of that batch at `index`."""
        return self.head.distribution(self._outputs(rows)[index], float(self.unit))

    def _outputs(self, rows: np.ndarray) -> Tensor:
        return self(self.inputs(torch.as_tensor(rows, device=self.unit.device)))


def weights_of(module: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Arrays) -> None:
    # torch.tensor copies: arrays that came through Ray are read-only.
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


def restored(build: Callable[[], Network], weights: Arrays) -> Network:
    """Shapes are compared before anything is allocated, so a damaged file cannot fill memory."""
    with torch.device("meta"):
        wanted = build().state_dict()
    if {k: v.shape for k, v in wanted.items()} != {k: v.shape for k, v in weights.items()}:
        raise InputError("its weights do not fit its description")
    with torch.random.fork_rng(devices=[]):  # Loading a model leaves the caller's seed alone.
        network = build()
    load_weights(network, weights)
    return network
