"""What stands between an observation and a network's MLP: convolutions, or the user's module."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rayirl.envs.encoding import Encoding, Image, Part
from rayirl.envs.origins import located
from rayirl.errors import InputError

LARGE_IMAGE = 36
"""The side length from which an image gets DQN's convolutions in place of MinAtar's."""
KEY = ("params", "encoder")
TRIAL_BATCH = 3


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


class UserEncoder(nn.Module):
    """Runs the user's torch module, `module:Class`, on observations in their own structure.

    As in Stable-Baselines3, the module gets float32 batches: images with their channels first,
    discrete values one-hot, and a dict or tuple of tensors for a nested space. If the class has a
    positional parameter that `config` does not fill, that gets the Gymnasium space of one such
    input. The module is in training mode only while gradients are recorded.
    """

    def __init__(self, name: str, config: Mapping[str, Any], encoding: Encoding) -> None:
        super().__init__()
        self.parts, self.images = encoding.parts, encoding.images
        self.sizes = [sum(part.sizes) or math.prod(part.shape) for part in self.parts]
        boxes = list(map(self._input_space, self.parts))
        space = _nested(self.parts, boxes, spaces.Dict, spaces.Tuple)
        try:
            self.user_module = _build(resolve_name(name), space, config)
            with torch.no_grad():
                outputs = self(torch.zeros(TRIAL_BATCH, encoding.features))
        except Exception as error:
            problem = (
                error.message if isinstance(error, InputError) else f"raised {located(error)}."
            )
            raise InputError(f"{name} {problem} It gets batches of {space}.", KEY) from error
        self.features = _checked_width(name, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.user_module.training != torch.is_grad_enabled():
            self.user_module.train(torch.is_grad_enabled())
        tensors = list(map(self._shaped, self.parts, inputs.split(self.sizes, 1)))
        return self.user_module(_nested(self.parts, tensors, dict, tuple))

    def _shaped(self, part: Part, flat: Tensor) -> Tensor:
        """Return a contiguous copy of one part's inputs, which the module may change in place."""
        if image := self.images.get(part.path):
            flat = channels_first(flat, image)
        elif not part.sizes:
            flat = flat.view(-1, *part.shape or (1,))
        return flat.clone(memory_format=torch.contiguous_format)

    def _input_space(self, part: Part) -> spaces.Box:
        if part.sizes:
            return spaces.Box(0, 1, (sum(part.sizes),))
        image = self.images.get(part.path)
        low, high = (0, 1) if image and image.brightest else (-np.inf, np.inf)
        return spaces.Box(low, high, image.channels_first if image else part.shape or (1,))


def _build(kind: Any, space: spaces.Space, config: Mapping[str, Any]) -> nn.Module:
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError("is not a subclass of torch.nn.Module.")
    first = next(iter(inspect.signature(kind).parameters.values()), None)
    is_unfilled = first and first.name not in config and first.default is first.empty
    takes_space = first and is_unfilled and first.kind <= first.POSITIONAL_OR_KEYWORD
    return kind(space, **config) if takes_space else kind(**config)


def _checked_width(name: str, outputs: Any) -> int:
    """Return F, or raise an InputError unless `outputs` are float32 features [TRIAL_BATCH, F]."""
    given = f"a {type(outputs).__name__}"
    if isinstance(outputs, Tensor):
        is_matrix = outputs.ndim == 2 and len(outputs) == TRIAL_BATCH and outputs.numel()
        if is_matrix and outputs.dtype == torch.float32:
            return outputs.shape[1]
        given = f"{outputs.dtype} of shape {list(outputs.shape)}"
    raise InputError(
        f"{name} gave {given} for a batch of {TRIAL_BATCH} observations. Its output must be one "
        f"float32 tensor of shape [{TRIAL_BATCH}, features], as after .flatten(1).",
        KEY,
    )


def _nested(
    parts: Sequence[Part], leaves: Sequence[Any], mapping: Callable, sequence: Callable
) -> Any:
    """Arrange a leaf for each part as the observation is nested, in mappings and sequences."""

    def arranged(by_path: dict[tuple[int | str, ...], Any]) -> Any:
        if () in by_path:
            return by_path[()]
        inner = {
            key: arranged({path[1:]: leaf for path, leaf in by_path.items() if path[0] == key})
            for key in dict.fromkeys(path[0] for path in by_path)
        }
        is_tuple = inner.keys() == set(range(len(inner)))
        return sequence([inner[key] for key in sorted(inner)]) if is_tuple else mapping(inner)

    return arranged({part.path: leaf for part, leaf in zip(parts, leaves, strict=True)})
