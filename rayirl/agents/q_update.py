"""The distributional Q-learning update, which every return family shares."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from rayirl.agents.compiled_q import CompiledQNetwork
from rayirl.agents.conservative import cql_gradient, cql_penalty
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.params import QParams
from rayirl.agents.q_network import QNetwork, masked
from rayirl.agents.replay import Batch
from rayirl.agents.update import AuxiliaryLoss, Update, joined, minibatches
from rayirl.nn.adam import Adam
from rayirl.nn.compiled import Gradients
from rayirl.nn.devices import seeded
from rayirl.nn.kernels import add_at_actions, take_actions
from rayirl.nn.layers import chosen


class QUpdate(Update):
    network: QNetwork
    target: QNetwork
    params: QParams

    def __init__(
        self,
        network: QNetwork,
        params: QParams,
        group: DataParallelGroup,
        auxiliary_loss: AuxiliaryLoss | None,
    ) -> None:
        super().__init__(network, params, group, auxiliary_loss)
        self.optimizer = Adam(network.q_parameters())

    def __call__(
        self, batch: Batch, weight: Tensor, count: int, env_steps: int, generator: Generator
    ) -> Tensor:
        inputs, next_inputs = self.inputs(batch, generator)
        with torch.no_grad():
            next_outputs = self._greedy_outputs(next_inputs, batch.next_mask)
            family = self.target.family
            targets = family.targets(next_outputs, batch.reward, batch.discount, generator)
        network, steps = self.network, batch.transitions
        all_legal = inputs.new_ones(len(inputs), 1, dtype=torch.bool)
        # The weights are divided by the minibatch size, so that a weighted sum is a mean.
        columns = [inputs, steps.action, targets, weight * (count / len(weight))]
        columns.append(all_legal if steps.mask is None else steps.mask)
        auxiliary: Sequence[Tensor] = ()
        if self.auxiliary_loss:
            auxiliary = self.auxiliary_loss.sample(len(weight), env_steps, generator)

        # The auxiliary loss is on the risk measure, and only the mean has a compiled gradient.
        compiled = network.compiled() if network.is_risk_neutral or not auxiliary else None
        gradients_of: Callable[..., Any] = (
            partial(self._compiled_gradients, compiled) if compiled else self._gradients
        )
        lr, losses = self.params.learning_rate(env_steps), []
        step = self._step_function(self.optimizer, lr, bool(compiled))
        with seeded(env_steps, network.device):  # For dropout in a user's encoder.
            for minibatch in minibatches([*columns, *auxiliary], count, bool(compiled)):
                loss, gradients = gradients_of(*minibatch)
                step(gradients)
                losses.append(loss)
        return joined(losses)

    def inputs(self, batch: Batch, generator: Generator) -> tuple[Tensor, Tensor]:
        """Return the network's inputs before the transitions, and after them."""
        normalize = self.network.normalize
        return normalize(batch.transitions.obs), normalize(batch.next_obs)

    def next_outputs(self, batch: Batch) -> Tensor:
        return self._greedy_outputs(self.network.normalize(batch.next_obs), batch.next_mask)

    def _greedy_outputs(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self.target.predict(inputs)
        if self.params.double_q:
            values = self.network.action_values(inputs, self.network.predict(inputs))
        else:
            values = self.target.action_values(inputs, outputs)
        return chosen(outputs, masked(values, mask).max(-1).indices)

    @torch.no_grad()
    def sync_target(self) -> None:
        for copy, source in zip(self.target.q_parameters(), self.optimizer.parameters, strict=True):
            copy.copy_(source)
        if self.target.encoder and self.network.encoder:  # It may have batch statistics.
            self.target.encoder.load_state_dict(self.network.encoder.state_dict())

    def _gradients(
        self,
        inputs: Tensor,
        action: Tensor,
        targets: Tensor,
        weight: Tensor,
        mask: Tensor,
        *auxiliary: Tensor,
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return one minibatch's TD losses [B], and the gradients, any auxiliary loss included."""
        network, extra = self.network, inputs.new_zeros(())
        if self.auxiliary_loss and auxiliary:
            auxiliary_inputs, *labels = auxiliary
            all_outputs = network(torch.cat([inputs, auxiliary_inputs]))
            outputs, auxiliary_outputs = all_outputs.split([len(inputs), len(auxiliary_inputs)])
            extra = self.auxiliary_loss(auxiliary_outputs, *labels)
        else:
            outputs = network(inputs)
        index = action[:, None, None].expand(-1, 1, outputs.shape[-1])
        losses = network.family.loss(outputs.gather(1, index).squeeze(1), targets)
        if strength := self.params.conservative_weight:
            extra = extra + cql_penalty(network, action, mask, strength, outputs)
        # The scalar auxiliary loss is added to every sample, and the weights sum to about 1.
        gradients = torch.autograd.grad(
            losses + extra, self.optimizer.parameters, weight, materialize_grads=True
        )
        return losses.detach(), gradients

    def _compiled_gradients(
        self,
        network: CompiledQNetwork,
        inputs: np.ndarray,
        action: np.ndarray,
        targets: np.ndarray,
        weight: np.ndarray,
        mask: np.ndarray,
        *auxiliary: np.ndarray,
    ) -> tuple[np.ndarray, Gradients]:
        """As `_gradients`, without autograd."""
        family, size, strength = network.family, len(inputs), self.params.conservative_weight
        outputs, kept = network.forward(np.concat([inputs, auxiliary[0]]) if auxiliary else inputs)
        losses, (by_taken, *by_family) = family.loss(take_actions(outputs, action), targets, weight)
        if strength or auxiliary:
            q = family.means(outputs)
            by_q = np.zeros(q.shape, q.dtype)
            if strength:
                penalty = cql_gradient(self.network, action, mask, strength, q[:size])
                by_q[:size] = weight[:, None] * penalty
            if self.auxiliary_loss and auxiliary:
                by_q[size:] = weight.sum() * self.auxiliary_loss.gradient(q[size:], *auxiliary[1:])
            by_outputs, *through_means = family.mean_gradients(outputs, by_q)
            by_family = list(map(np.add, by_family, through_means))
        else:
            by_outputs = np.zeros(outputs.shape, outputs.dtype)
        add_at_actions(by_outputs, action, by_taken)
        return losses, [network.parameter_gradient(kept, by_outputs), *by_family]
