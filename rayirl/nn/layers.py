"""The layers between an encoded observation and a head."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rayirl.envs.encoding import Encoding, Image

LARGE_IMAGE = 36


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


class Pixels(nn.Module):
    """In place of `Inputs`, for an image of bytes."""

    def __init__(self, brightest: int) -> None:
        super().__init__()
        self.brightest = brightest

    def observe(self, rows: Tensor) -> None:
        """Their range is known."""

    def forward(self, rows: Tensor) -> Tensor:
        """[B, pixels] within [0, 1]. An image of fractions within [-1, 1] is scaled already."""
        if rows.is_floating_point() and (dim := rows.abs().amax(1) <= 1).any():
            is_scaled = dim & rows.frac().any(1)
            return torch.where(is_scaled[:, None], rows, rows / self.brightest)
        return rows / self.brightest


class Convolutions(nn.Module):
    """From flat images to [B, features]: as in DQN for large ones, and as in MinAtar for small."""

    def __init__(self, image: Image) -> None:
        super().__init__()
        self.image, (channels, *sides) = image, image.channels_first
        large = min(sides) >= LARGE_IMAGE
        self.layers = nn.Sequential()
        for width, kernel, stride in (
            [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 1)]
        ):
            self.layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.ReLU()])
            channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
        self.features = channels * sides[0] * sides[1]

    def forward(self, rows: Tensor) -> Tensor:
        images = rows.view(-1, *self.image.shape)
        return self.layers(images.movedim(-1, 1) if self.image.channels_last else images).flatten(1)
