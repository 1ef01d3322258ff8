"""The layers between an encoded observation and a network's output."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rayirl.envs.encoding import Encoding, Image

MAX_STANDARDISED = 10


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
        """Add encoded observations [B, width], on any device, to the running mean and variance."""
        if not self.numbers:
            return
        numbers = obs[:, : self.numbers].double()
        mean = numbers.mean(0)  # Several times faster than torch.var_mean.
        mean, variance = torch.stack([mean, (numbers - mean).square().mean(0)]).to(self.mean.device)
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
            standardised = (obs[:, : self.numbers] - self.shift) * self.gain
            parts.append(standardised.clamp_(-MAX_STANDARDISED, MAX_STANDARDISED))
        if self.one_hot:
            ones = obs[:, self.numbers :].long() + self.offsets
            parts.append(obs.new_zeros(obs.shape[0], self.one_hot).scatter_(1, ones, 1.0))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class PixelScaler(nn.Module):
    """Scales images of bytes to [0, 1], in place of an `ObservationNormalizer`."""

    def __init__(self, max_pixel: int) -> None:
        super().__init__()
        self.max_pixel = max_pixel

    def update(self, obs: Tensor) -> None:
        """Do nothing: the range of the pixels is known from the observation space."""

    def forward(self, obs: Tensor) -> Tensor:
        return scaled_pixels(obs, self.max_pixel)


class MixedNormalizer(ObservationNormalizer):
    """Scales `images` of bytes to [0, 1], makes discrete entries one-hot, and may standardise."""

    def __init__(self, encoding: Encoding, images: Sequence[Image], standardises: bool) -> None:
        super().__init__(encoding)
        self.images, self.standardises = images, standardises

    def update(self, obs: Tensor) -> None:
        if self.standardises:
            super().update(obs)

    def forward(self, obs: Tensor) -> Tensor:
        inputs = super().forward(obs)
        if not self.standardises:
            inputs = torch.cat([obs[:, : self.numbers], inputs[:, self.numbers :]], 1)
        for image in self.images:
            inputs[:, image.columns] = scaled_pixels(obs[:, image.columns], image.brightest)
        return inputs


def scaled_pixels(pixels: Tensor, max_pixel: int) -> Tensor:
    """Scale [B, pixels] to [0, 1]. An image of fractions within [-1, 1] is left as it is."""
    if not pixels.is_floating_point():
        return pixels / max_pixel
    is_scaled = (pixels.abs().amax(1) <= 1) & (pixels != pixels.round()).any(1)
    return pixels / torch.where(is_scaled, 1.0, max_pixel)[:, None]


def chosen(outputs: Tensor, action: Tensor) -> Tensor:
    """Return the outputs [B, ...] of each row's `action` [B], from those of all [B, A, ...]."""
    return outputs[torch.arange(len(action), device=action.device), action]
