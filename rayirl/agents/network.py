"""What the Q-network and the actor-critic share: their inputs, return scale and risk measure."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.agents.base_params import OffPolicyParams
from rayirl.envs.encoding import Encoding
from rayirl.nn.convolutions import Convolutions, ImagesAndVectors
from rayirl.nn.layers import MixedNormalizer, ObservationNormalizer, PixelScaler
from rayirl.nn.user_encoder import UserEncoder, check_encoder
from rayirl.returns.atoms import Atoms
from rayirl.returns.compiled import CompiledFamily
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.families.base import MAX_SCALED_RETURN, ReturnFamily
from rayirl.returns.risk import Risk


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


class ReturnNetwork(nn.Module, ABC):
    """Predicts returns divided by `return_scale`, which is fitted to the rewards.

    Its methods take encoded observations [B, width], and actions as `Transitions` holds them.
    """

    return_scale: Tensor
    family: ReturnFamily

    def __init__(self, encoding: Encoding, params: OffPolicyParams) -> None:
        super().__init__()
        self.encoding = encoding
        self.normalizer, self.encoder = _normalizer(encoding, params), _encoder(encoding, params)
        # Until a reward is seen, every predicted return is almost exactly 0.
        self.register_buffer("return_scale", torch.tensor(1e-12, dtype=torch.float64))

    @abstractmethod
    def predicted_outputs(self, obs: np.ndarray, action: np.ndarray | None) -> Tensor:
        """Return the outputs [B, P] for taking `action`, and then following the exported policy.

        Without it, they are those of every discrete action [B, A, P], or of the policy's own.
        """

    @property
    def device(self) -> torch.device:
        return self.return_scale.device

    @property
    def max_abs_return(self) -> float:
        """The largest absolute `running_return` seen, or in inverse RL 1 / (1 - gamma)."""
        return MAX_SCALED_RETURN * float(self.return_scale)

    @property
    def is_compilable(self) -> bool:
        """Whether it is on a CPU, with nothing but MLPs between its normaliser and its family."""
        is_mlp = not self.encoder and type(self.normalizer) is ObservationNormalizer
        return is_mlp and self.return_scale.is_cpu

    def compiled_family(self) -> CompiledFamily | None:
        return self.family.compiled() if self.is_compilable else None

    def normalize(self, obs: np.ndarray | Tensor) -> Tensor:
        """Map encoded observations [B, width] to the inputs of `features`."""
        obs = torch.as_tensor(obs)
        is_upload_of_pixels = obs.device != self.device and isinstance(self.normalizer, PixelScaler)
        if is_upload_of_pixels and (obs.byte() == obs).all():
            obs = obs.byte()
        return self.normalizer(obs.to(self.device))

    def features(self, inputs: Tensor) -> Tensor:
        """Map normalised observations to the inputs of the hidden layers."""
        return self.encoder(inputs) if self.encoder else inputs

    @torch.no_grad()
    def returns(
        self, obs: np.ndarray, action: np.ndarray | None = None, row: Any = ...
    ) -> ReturnDistribution:
        """Return the distributions of `predicted_outputs` in the reward's units, or one `row`'s."""
        outputs = self.predicted_outputs(obs, action)[row]
        return self.family.distribution(outputs, float(self.return_scale))


class Network(ReturnNetwork):
    """A policy, and the critic by which training improves it."""

    outputs_per_state: int
    """How many numbers its critic gives for one observation."""
    risk_level: Any
    """A level that is being fitted, as a buffer, so that env runners get it with the weights."""

    def __init__(self, encoding: Encoding, params: OffPolicyParams) -> None:
        super().__init__(encoding, params)
        self._risk = params.initial_risk()
        self.register_buffer("risk_level", torch.ones(()) if params.fits_risk_level else None)

    @property
    def risk(self) -> Risk:
        """The measure that ranks actions. Setting it ends any fitting of its level."""
        is_fixed = self.risk_level is None
        return self._risk if is_fixed else Risk("cvar", round(float(self.risk_level), 6))

    @risk.setter
    def risk(self, risk: Risk) -> None:
        self._risk, self.risk_level = risk, None

    @property
    def is_risk_neutral(self) -> bool:
        return self._risk.measure == "mean"

    @abstractmethod
    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the exported policy's action for each observation."""

    @abstractmethod
    def outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return the outputs [B, P] of the critic that training improves the policy by."""

    @abstractmethod
    def greedy_outputs(self, obs: Tensor, mask: Tensor | None) -> Tensor:
        """Return `outputs` for the actions that `greedy` takes."""

    @abstractmethod
    def log_pi(
        self, obs: Tensor, action: Tensor, mask: Tensor | None, temperature: float
    ) -> Tensor:
        """Return log pi(a | s) [B], under softmax(Q / temperature) or under the actor."""

    @abstractmethod
    def rescale(self, factor: float) -> None:
        """Multiply every scaled return that the network predicts by `factor`."""

    def scaled_values(self, outputs: Tensor) -> Tensor:
        """Return Q-values divided by the return scale: the risk measure of outputs [*batch, P]."""
        if self.is_risk_neutral:
            return self.family.means(outputs)
        scale = self.return_scale
        return self.risk(Atoms.approximate(self.family.distribution(outputs, scale))) / scale


def check_user_encoder(
    params: OffPolicyParams, encoding: Encoding, observations: Sequence[Any]
) -> None:
    """Raise an InputError unless `params.encoder` works on these observations of the env."""
    assert params.encoder
    build = partial(
        UserEncoder, params.encoder, params.encoder_config, encoding, params.encoder_bounds
    )
    check_encoder(build, _normalizer(encoding, params)(torch.tensor(encoding.encode(observations))))


def _normalizer(encoding: Encoding, params: OffPolicyParams) -> ObservationNormalizer | PixelScaler:
    of_bytes = params.byte_images(encoding)
    if of_bytes and encoding.image:
        return PixelScaler(encoding.image.brightest)
    if of_bytes or params.encoder:
        return MixedNormalizer(encoding, of_bytes, standardises=not params.encoder)
    return ObservationNormalizer(encoding)


def _encoder(
    encoding: Encoding, params: OffPolicyParams
) -> UserEncoder | Convolutions | ImagesAndVectors | None:
    if params.encoder:
        return UserEncoder(params.encoder, params.encoder_config, encoding, params.encoder_bounds)
    if not (images := params.images(encoding)):
        return None
    return Convolutions(encoding.image) if encoding.image else ImagesAndVectors(encoding, images)
