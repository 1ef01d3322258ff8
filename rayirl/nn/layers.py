"""The layers between an encoded observation and a network's output."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rayirl.envs.encoding import Encoding, Image

LARGE_IMAGE = 36
"""The side length from which an image gets DQN's convolutions in place of MinAtar's."""


class MLP(nn.ModuleList):
    """Hidden layers of Linear, LayerNorm and ReLU, then a linear output layer if one is asked for.

    Q-networks need the LayerNorm: without it, bootstrapped values collapse.
    """

    def __init__(
        self, inputs: int, hidden: tuple[int, ...], outputs: int = 0, layer_norm: bool = True
    ) -> None:
        widths = [inputs, *hidden, outputs] if outputs else [inputs, *hidden]
        super().__init__(nn.Linear(before, after) for before, after in pairwise(widths))
        self.depth, self.layer_norm, self.out_features = len(hidden), layer_norm, widths[-1]

    def forward(self, x: Tensor) -> Tensor:
        layer: Any
        for index, layer in enumerate(self):
            x = nn.functional.linear(x, layer.weight, layer.bias)
            if index < self.depth:
                x = (torch.layer_norm(x, x.shape[-1:]) if self.layer_norm else x).relu_()
        return x

    @torch.no_grad()
    def scale_outputs(self, factor: float) -> None:
        """Multiply the last layer's weights and bias by `factor`."""
        for parameter in list(self)[-1].parameters():
            parameter.mul_(factor)


class ObservationNormalizer(nn.Module):
    """Standardises continuous entries by running statistics, and makes discrete ones one-hot."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    gain: Tensor
    """`mean` and 1 / sqrt(`variance`), in float32."""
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

    def update(self, obs: Tensor) -> None:
        """Add encoded observations [B, width] to the running mean and variance."""
        if not self.numbers:
            return
        variance, mean = torch.var_mean(obs[:, : self.numbers].double(), 0, correction=0)
        self.count += len(obs)
        fraction, delta = len(obs) / self.count, mean - self.mean
        self.mean += fraction * delta
        self.variance += fraction * (variance - self.variance + (1 - fraction) * delta.square())
        self.shift.copy_(self.mean)
        # An epsilon would make the result depend on the units, so a constant entry maps to 0.
        self.gain.copy_(torch.where(self.variance > 1e-70, self.variance.rsqrt(), 0))

    def forward(self, obs: Tensor) -> Tensor:
        """Map encoded observations [B, width] to network inputs [B, features]."""
        parts = []
        if self.numbers:
            parts.append(((obs[:, : self.numbers] - self.shift) * self.gain).clamp_(-10, 10))
        if self.one_hot:
            ones = obs[:, self.numbers :].long() + self.offsets
            parts.append(obs.new_zeros(len(obs), self.one_hot).scatter_(1, ones, 1.0))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class PixelScaler(nn.Module):
    """Scales images of bytes to [0, 1], in place of an `ObservationNormalizer`."""

    def __init__(self, max_pixel: int) -> None:
        super().__init__()
        self.max_pixel = max_pixel

    def update(self, obs: Tensor) -> None:
        """Do nothing: the range of the pixels is known from the observation space."""

    def forward(self, obs: Tensor) -> Tensor:
        """Scale [B, pixels]. An image that holds fractions within [-1, 1] is left as it is."""
        if obs.is_floating_point() and (is_small := obs.abs().amax(1) <= 1).any():
            is_scaled = is_small & obs.frac().any(1)
            return torch.where(is_scaled[:, None], obs, obs / self.max_pixel)
        return obs / self.max_pixel


class Convolutions(nn.Module):
    """Maps flattened images to [B, features], with DQN's layers or, if small, MinAtar's."""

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

    def forward(self, obs: Tensor) -> Tensor:
        images = obs.view(-1, *self.image.shape)
        return self.layers(images.movedim(-1, 1) if self.image.channels_last else images).flatten(1)
