"""The deterministic policy of an RLlib algorithm, as a network that needs no Ray."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.baselines.rllib_params import RLlibParams
from rayirl.core.model import Player
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import best_legal
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays
from rayirl.nn.layers import MixedNormalizer
from rayirl.nn.weights import restored, weights_of

ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "linear": nn.Identity,
}
LAYER_NORM_EPSILON = 1e-3  # As in RLlib's TorchMLP.


def input_layer(encoding: Encoding) -> nn.Module:
    """Return the layer that makes categories one-hot, and scales images of bytes to [0, 1]."""
    images = [image for image in encoding.images.values() if image.brightest]
    if not (images or encoding.categories):
        return nn.Identity()
    return MixedNormalizer(encoding, images, standardises=False)


class RLlibNetwork(nn.Module):
    """Maps encoded observations [B, width] to scores [B, A], or to Box actions [B, columns]."""

    def __init__(self, params: RLlibParams, encoding: Encoding, actions: Actions) -> None:
        super().__init__()
        self.encoding, self.actions, self.squashes = encoding, actions, params.squashes
        self.sizes = actions.sizes if params.factorises else ()
        self.normalizer = input_layer(encoding)
        outputs = sum(self.sizes) or actions.count or actions.columns
        self.layers = _mlp(params, encoding.features, outputs)

    def forward(self, obs: Tensor) -> Tensor:
        outputs = self.layers(self.normalizer(obs))
        if self.actions.count:
            return _joint_scores(outputs, self.sizes) if self.sizes else outputs
        low, high = outputs.new_tensor(self.actions.limits)
        if np.isfinite(self.actions.limits).all():  # RLlib's policy then acts in [-1, 1].
            outputs = outputs.tanh() if self.squashes else outputs
            outputs = low + (outputs + 1) * (high - low) / 2
        return outputs.clamp(low, high)

    @torch.no_grad()
    def copy_from(self, modules: list[nn.Module]) -> None:
        """Copy the weights of RLlib's encoder and head, less those of a Gaussian's deviation."""
        kinds = nn.Linear | nn.LayerNorm
        sources = [
            each for module in modules for each in module.modules() if isinstance(each, kinds)
        ]
        layers = [each for each in self.layers if isinstance(each, kinds)]
        for layer, source in zip(layers, sources, strict=True):
            layer.weight.copy_(source.weight[: len(layer.weight)])
            layer.bias.copy_(source.bias[: len(layer.bias)])


def _mlp(params: RLlibParams, inputs: int, outputs: int) -> nn.Sequential:
    """Return the layers of RLlib's default encoder, followed by those of its head."""
    layers = nn.Sequential()
    for widths, activation, has_layer_norm in [
        (params.fcnet_hiddens, params.fcnet_activation, params.fcnet_use_layernorm),
        (params.head_fcnet_hiddens, params.head_fcnet_activation, False),
    ]:
        for width in widths:
            layers.append(nn.Linear(inputs, width))
            if has_layer_norm:
                layers.append(nn.LayerNorm(width, LAYER_NORM_EPSILON))
            layers.append(ACTIVATIONS[activation]())
            inputs = width
    return layers.append(nn.Linear(inputs, outputs))


def _joint_scores(logits: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Sum the entries' logits [B, sum(sizes)] for each joint action, as [B, prod(sizes)]."""
    scores, *others = logits.split(list(sizes), 1)
    for entry in others:
        scores = (scores[:, :, None] + entry[:, None, :]).flatten(1)
    return scores


class RLlibPolicy(Player):
    """The model that `rllib_ppo`, `rllib_sac` and `rllib_dqn` export."""

    params: RLlibParams

    def __init__(self, params: RLlibParams, network: RLlibNetwork, env: EnvSpec) -> None:
        self.params, self.network, self.env = params, network, env
        self.encoding, self.actions = network.encoding, network.actions

    @property
    def gamma(self) -> float:
        return self.params.discount

    @torch.inference_mode()
    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        outputs = self.network(torch.as_tensor(obs)).numpy()
        return best_legal(outputs, mask) if self.actions.count else outputs

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        spaces = {"observations": self.encoding.model_dump(), "actions": self.actions.model_dump()}
        return spaces, weights_of(self.network)

    @classmethod
    def from_stored(
        cls, params: RLlibParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        encoding = Encoding.parse(description["observations"])
        actions = Actions.parse(description["actions"])
        network = restored(lambda: RLlibNetwork(params, encoding, actions), weights)
        return cls(params, network, EnvSpec.parse(description["env"]))

    def __repr__(self) -> str:
        return f"<{self.params.algorithm} model{f' on {self.env.id}' if self.env else ''}>"
