"""The Q-network: from encoded observations to a distribution of returns for each action."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.agents.exploration_models import PriorEnsemble
from rayirl.agents.params import QParams
from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import best_legal
from rayirl.nn.convolutions import Convolutions, ImagesAndVectors
from rayirl.nn.layers import MLP, MixedNormalizer, ObservationNormalizer, PixelScaler
from rayirl.nn.user_encoder import UserEncoder, check_encoder
from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.families.base import MAX_SCALED_RETURN
from rayirl.returns.risk import Risk


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return `values` [B, A] with -inf for the illegal actions."""
    return values if mask is None else values.masked_fill(~mask, -torch.inf)


class QHead(nn.Module):
    """A linear layer that gives P outputs for each of A actions, starting near `initial` [P]."""

    def __init__(self, features: int, actions: int, initial: Tensor, dueling: bool) -> None:
        super().__init__()
        self.shape, self.dueling = (actions, len(initial)), dueling
        self.linear = nn.Linear(features, (actions + dueling) * len(initial))
        with torch.no_grad():
            self.linear.weight *= 0.1
            self.linear.bias.copy_(initial.repeat(actions + dueling))

    def forward(self, features: Tensor) -> Tensor:
        """Map [B, features] to [B, A, P]. A dueling head adds centred advantages to a value."""
        outputs = self.linear(features).view(features.shape[0], -1, self.shape[1])
        if not self.dueling:
            return outputs
        value, advantages = outputs.split([1, self.shape[0]], 1)
        return advantages + (value - advantages.mean(1, keepdim=True))

    @torch.no_grad()
    def scale_outputs(self, outputs: slice, factor: float) -> None:
        """Multiply some of each action's P outputs by `factor`."""
        self.linear.weight.view(-1, self.shape[1], self.linear.in_features)[:, outputs] *= factor
        self.linear.bias.view(-1, self.shape[1])[:, outputs] *= factor


class QNetwork(nn.Module):
    """Predicts returns divided by `return_scale`, which the learner fits to the rewards.

    It also carries `exploration_coef` and Thompson sampling's `ensemble`, so that one set of
    weights gives an env runner all that its behaviour policy needs.
    """

    return_scale: Tensor
    exploration_coef: Tensor

    def __init__(self, encoding: Encoding, actions: int, params: QParams) -> None:
        super().__init__()
        self.encoding, self.risk = encoding, Risk.of(params.risk, params.risk_level)
        self.normalizer, self.encoder = _normalizer(encoding, params), _encoder(encoding, params)
        self.trunk = MLP((self.encoder or encoding).features, params.hidden)
        family = params.return_family()
        features = self.trunk.out_features
        self.head = QHead(features, actions, family.initial_outputs(), params.dueling)
        self.family = family
        family.build()
        self.trained = {name for name, each in self.named_parameters() if each.requires_grad}
        uses_ensemble = params.exploration == "thompson"
        self.ensemble = PriorEnsemble(encoding.features, actions) if uses_ensemble else None
        # Until a reward is seen, every predicted return is almost exactly 0.
        self.register_buffer("return_scale", torch.tensor(1e-12, dtype=torch.float64))
        self.register_buffer("exploration_coef", torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map normalised observations [B, features] to the return family's outputs [B, A, P]."""
        return self.head(self.trunk(self.encoder(inputs) if self.encoder else inputs))

    @property
    def device(self) -> torch.device:
        return self.return_scale.device

    @property
    def max_abs_return(self) -> float:
        """The largest absolute `running_return` seen, or in inverse RL 1 / (1 - gamma)."""
        return MAX_SCALED_RETURN * float(self.return_scale)

    def q_parameters(self) -> list[Tensor]:
        """Return the parameters that Q-learning trains: all but frozen ones and the ensemble's."""
        return [each for name, each in self.named_parameters() if name in self.trained]

    def rescale(self, factor: float) -> None:
        """Multiply every scaled return that the network predicts by `factor`."""
        self.head.scale_outputs(self.family.scaled_outputs, factor)
        self.family.rescale(factor)
        if self.ensemble:
            self.ensemble.rescale(factor)

    def normalize(self, obs: np.ndarray | Tensor) -> Tensor:
        """Map encoded observations [B, width] to the inputs of `forward`."""
        return self.normalizer(torch.as_tensor(obs, device=self.device))

    def scaled_values(self, outputs: Tensor) -> Tensor:
        """Return Q-values divided by the return scale: the risk measure of outputs [*batch, P]."""
        if self.risk.measure == "mean":
            return self.family.means(outputs)
        scale = float(self.return_scale)
        return self.risk(Atoms.approximate(self.family.distribution(outputs, scale))) / scale

    @torch.inference_mode()
    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the index [B] of the best legal action for each encoded observation."""
        return best_legal(self.scaled_values(self(self.normalize(obs))).cpu().numpy(), mask)

    @torch.inference_mode()
    def values(self, obs: np.ndarray) -> np.ndarray:
        """Return the Q-values [B, A] of encoded observations, in the reward's units."""
        scaled = self.scaled_values(self(self.normalize(obs)))
        return scaled.cpu().numpy() * float(self.return_scale)

    @torch.no_grad()
    def returns(self, obs: np.ndarray, index: Any = ...) -> ReturnDistribution:
        """Return the distributions [B, A] in the reward's units, or those at `index`."""
        return self.family.distribution(self(self.normalize(obs))[index], float(self.return_scale))


def check_user_encoder(params: QParams, encoding: Encoding, observations: Sequence[Any]) -> None:
    """Raise an InputError unless `params.encoder` works on these observations of the env."""
    assert params.encoder
    build = partial(
        UserEncoder, params.encoder, params.encoder_config, encoding, params.encoder_bounds
    )
    check_encoder(build, _normalizer(encoding, params)(torch.tensor(encoding.encode(observations))))


def _normalizer(encoding: Encoding, params: QParams) -> ObservationNormalizer | PixelScaler:
    of_bytes = params.byte_images(encoding)
    if of_bytes and encoding.image:
        return PixelScaler(encoding.image.brightest)
    if of_bytes or params.encoder:
        return MixedNormalizer(encoding, of_bytes, standardises=not params.encoder)
    return ObservationNormalizer(encoding)


def _encoder(
    encoding: Encoding, params: QParams
) -> UserEncoder | Convolutions | ImagesAndVectors | None:
    if params.encoder:
        return UserEncoder(params.encoder, params.encoder_config, encoding, params.encoder_bounds)
    if not (images := params.images(encoding)):
        return None
    return Convolutions(encoding.image) if encoding.image else ImagesAndVectors(encoding, images)
