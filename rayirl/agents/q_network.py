"""The Q-network: from encoded observations to a distribution of returns for each action."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rayirl.agents.compiled_q import CompiledQNetwork
from rayirl.agents.exploration_models import PriorEnsemble
from rayirl.agents.network import Network, QHead
from rayirl.agents.params import QParams
from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import best_legal
from rayirl.nn.compiled import CompiledNormalizer
from rayirl.nn.layers import MLP, chosen


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return `values` [B, A] with -inf for the illegal actions."""
    return values if mask is None else values.masked_fill(~mask, -torch.inf)


class QNetwork(Network):
    """Predicts the returns of all discrete actions at once.

    It also carries `exploration_coef` and Thompson sampling's `ensemble`, so that one set of
    weights gives an env runner all that its behaviour policy needs.
    """

    exploration_coef: Tensor
    extra_inputs = 0
    """The number of inputs that follow the observation's features."""

    def __init__(self, encoding: Encoding, actions: int, params: QParams) -> None:
        super().__init__(encoding, params)
        self.trunk = MLP((self.encoder or encoding).features + self.extra_inputs, params.hidden)
        family = params.return_family()
        features = self.trunk.out_features
        self.head = QHead(features, actions, family.initial_outputs(), params.dueling)
        self.family = family
        family.build()
        self.trained = {name for name, each in self.named_parameters() if each.requires_grad}
        uses_ensemble = params.exploration == "thompson"
        self.ensemble = PriorEnsemble(encoding.features, actions) if uses_ensemble else None
        self.register_buffer("exploration_coef", torch.zeros(()))
        self.outputs_per_state = math.prod(self.head.shape)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map normalised observations [B, features] to the return family's outputs [B, A, P]."""
        return self.head(self.trunk(self.features(inputs)))

    def compiled(self) -> CompiledQNetwork | None:
        """Return its compiled form, if it has one."""
        family = self.compiled_family()
        return CompiledQNetwork(self.trunk, self.head, family) if family else None

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Tensor:
        """As `forward`, with no gradient, and compiled where it can be."""
        compiled = self.compiled()
        return torch.from_numpy(compiled(inputs.contiguous().numpy())) if compiled else self(inputs)

    def value_function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from encoded observations to their `action_values` [B, A]."""
        if self.is_risk_neutral and (compiled := self.compiled()):
            normalize = CompiledNormalizer(self.normalizer)
            return lambda obs: compiled.family.means(compiled(normalize(obs)))

        @torch.inference_mode()
        def values(obs: np.ndarray) -> np.ndarray:
            inputs = self.normalize(obs)
            return self.action_values(inputs, self.predict(inputs)).cpu().numpy()

        return values

    def action_values(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Return the scaled values [B, A] that rank the actions, given the outputs for `inputs`."""
        return self.scaled_values(outputs)

    def q_parameters(self) -> list[Tensor]:
        """Return the parameters that Q-learning trains: all but frozen ones and the ensemble's."""
        return [each for name, each in self.named_parameters() if name in self.trained]

    def rescale(self, factor: float) -> None:
        self.head.scale_outputs(self.family.scaled_outputs, factor)
        self.family.rescale(factor)
        if self.ensemble:
            self.ensemble.rescale(factor)

    def outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return chosen(self(self.normalize(obs)), action)

    def greedy_outputs(self, obs: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self(self.normalize(obs))
        return chosen(outputs, masked(self.scaled_values(outputs), mask).argmax(1))

    def log_pi(
        self, obs: Tensor, action: Tensor, mask: Tensor | None, temperature: float
    ) -> Tensor:
        q = self.scaled_values(self(self.normalize(obs))) * self.return_scale
        return masked(q / temperature, mask).log_softmax(1).gather(1, action[:, None])[:, 0]

    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the index [B] of the best legal action for each encoded observation."""
        return best_legal(self.value_function()(obs), mask)

    @torch.inference_mode()
    def values(self, obs: np.ndarray) -> np.ndarray:
        """Return the Q-values [B, A] of encoded observations, in the reward's units."""
        scaled = self.scaled_values(self(self.normalize(obs)))
        return scaled.cpu().numpy() * float(self.return_scale)

    def predicted_outputs(self, obs: np.ndarray, action: np.ndarray | None) -> Tensor:
        outputs = self(self.normalize(obs))
        return outputs if action is None else outputs[np.arange(len(obs)), action]
