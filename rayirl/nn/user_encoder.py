"""The user's own torch module as a network's encoder, and the checks on it."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rayirl.envs.encoding import Bounds, Encoding, Part
from rayirl.envs.origins import located
from rayirl.errors import InputError
from rayirl.nn.convolutions import channels_first
from rayirl.nn.devices import seeded

KEY = ("params", "encoder")
TRIAL_BATCH = 3


class UserEncoder(nn.Module):
    """Runs the user's torch module, `module:Class`, on observations in their own structure.

    As in Stable-Baselines3, the module gets float32 batches: images with their channels first,
    discrete values one-hot, and a dict or tuple of tensors for a nested space. It is in training
    mode only while gradients are recorded, and never those parts that it built in evaluation mode.
    """

    def __init__(
        self, name: str, config: Mapping[str, Any], encoding: Encoding, bounds: Bounds = ()
    ) -> None:
        super().__init__()
        self.name, self.parts, self.images = name, encoding.parts, encoding.images
        self.sizes = [sum(part.sizes) or math.prod(part.shape) for part in self.parts]
        boxes = list(map(self._space, self.parts, bounds or [None] * len(self.parts)))
        self.space = _nested(self.parts, boxes, spaces.Dict, spaces.Tuple)
        self.user_module = _build(name, self.space, config)
        self.in_eval_mode = [each for each in self.user_module.modules() if not each.training]
        self.is_training: bool | None = None
        self.features = self.checked(torch.zeros(TRIAL_BATCH, encoding.features)).shape[1]

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_training != torch.is_grad_enabled():
            self.is_training = torch.is_grad_enabled()
            self.user_module.train(self.is_training)
            for module in self.in_eval_mode:
                module.training = False
        tensors = list(map(self._shaped, self.parts, inputs.split(self.sizes, 1)))
        return self.user_module(_nested(self.parts, tensors, dict, tuple))

    @torch.no_grad()
    def checked(self, inputs: Tensor) -> Tensor:
        """Return the features [B, F] of `inputs`, or raise an InputError if they are not that."""
        name, batch = self.name, len(inputs)
        try:
            outputs = self(inputs)
        except Exception as error:
            message = f"{name} raised {located(error)}. It got a batch of {batch} of {self.space}."
            raise InputError(message, KEY) from error
        given = f"a {type(outputs).__name__}"
        if isinstance(outputs, Tensor):
            is_matrix = outputs.ndim == 2 and len(outputs) == batch and outputs.numel()
            if is_matrix and outputs.dtype == torch.float32:
                return outputs
            given = f"{outputs.dtype} of shape {list(outputs.shape)}"
        raise InputError(
            f"{name} gave {given} for a batch of {batch}. Its output must be one float32 tensor "
            f"of shape [{batch}, features], as after .flatten(1).",
            KEY,
        )

    def _shaped(self, part: Part, flat: Tensor) -> Tensor:
        """Return a contiguous copy of one part's inputs, which the module may change in place."""
        if image := self.images.get(part.path):
            flat = channels_first(flat, image)
        elif not part.sizes:
            flat = flat.view(-1, *part.shape or (1,))
        return flat.clone(memory_format=torch.contiguous_format)

    def _space(self, part: Part, bounds: Sequence[Sequence[float]] | None) -> spaces.Box:
        """Return a part's space. An image of bytes keeps its dtype, by which SB3 recognises it."""
        if part.sizes:
            return spaces.Box(0, 1, (sum(part.sizes),))
        if (image := self.images.get(part.path)) and image.brightest:
            return spaces.Box(0, image.brightest, image.channels_first, np.uint8)
        ends = torch.tensor(bounds or [[-math.inf], [math.inf]], dtype=torch.float64).float()
        low, high = self._shaped(part, ends.expand(2, math.prod(part.shape)).contiguous()).numpy()
        return spaces.Box(low, high)


def check_encoder(build: Callable[[], UserEncoder], inputs: Tensor) -> None:
    """Raise an InputError unless an encoder's features are finite, and follow from its weights."""
    with seeded(0):
        encoder = build()
    with seeded(1):
        copy = build()
    copy.load_state_dict(encoder.state_dict())
    encoder.checked(inputs[:1])
    features = []
    for each in (encoder, copy):
        with seeded(0):
            features.append(each.checked(inputs))
    if not features[0].isfinite().all():
        raise InputError(f"{encoder.name} gave NaN or infinity on a batch of {encoder.space}.", KEY)
    if not torch.allclose(features[0], features[1]):
        raise InputError(
            f"{encoder.name} depends on random values that are not in its state_dict, so a stored "
            "copy would differ. Keep them with register_buffer, and layers in an nn.ModuleList.",
            KEY,
        )


def _build(name: str, space: spaces.Space, config: Mapping[str, Any]) -> nn.Module:
    """Call the class with `config`, and first with `space` if its first parameter is for that."""
    kind = resolve_name(name)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"{name} is not a subclass of torch.nn.Module.", KEY)
    first = next(iter(inspect.signature(kind).parameters.values()), None)
    filled, arguments = "", []
    is_open = first and first.name not in config and first.kind <= first.POSITIONAL_OR_KEYWORD
    if first and is_open and (first.default is first.empty or first.name.endswith("space")):
        arguments = [space]
        filled = f" Its {first.name} was {space}; for another value, set it in encoder_config."
    try:
        return kind(*arguments, **config)
    except Exception as error:
        raise InputError(f"{name} raised {located(error)}.{filled}", KEY) from error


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
