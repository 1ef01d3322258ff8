"""Convolutions, for the images in an observation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.envs.encoding import Encoding, Image

LARGE_IMAGE = 36
"""The side length from which an image gets DQN's convolutions in place of MinAtar's."""


def channels_first(flat: Tensor, image: Image) -> Tensor:
    """Map flattened images to [B, channels, height, width]. Stacked frames add channels."""
    images = flat.view(-1, *image.shape)
    return (images.movedim(-1, -3) if image.channels_last else images).flatten(1, -3)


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
        return self.layers(channels_first(obs, self.image)).flatten(1)


class ImagesAndVectors(nn.Module):
    """Gives each image its own convolutions, and appends the other inputs to their features."""

    others: Tensor

    def __init__(self, encoding: Encoding, images: Sequence[Image]) -> None:
        super().__init__()
        self.images, branches = images, list(map(Convolutions, images))
        self.branches = nn.ModuleList(branches)
        others = np.delete(np.arange(encoding.features), np.r_[*(x.columns for x in images)])
        self.register_buffer("others", torch.tensor(others), persistent=False)
        self.features = sum(branch.features for branch in branches) + len(others)

    def forward(self, inputs: Tensor) -> Tensor:
        pairs = zip(self.branches, self.images, strict=True)
        features = [branch(inputs[:, image.columns]) for branch, image in pairs]
        return torch.cat([*features, inputs[:, self.others]], 1)
