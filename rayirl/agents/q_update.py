"""The distributional Q-learning update, which every return family shares."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Generator, Tensor

from rayirl.agents import backprop
from rayirl.agents.conservative import cql_penalty
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.params import QParams
from rayirl.agents.q_network import QNetwork, masked
from rayirl.agents.replay import Batch
from rayirl.agents.update import AuxiliaryLoss, Update
from rayirl.nn.adam import Adam
from rayirl.nn.weights import seeded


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
        self.manual_backprop = backprop.supports(network)

    def __call__(
        self, batch: Batch, weight: Tensor, count: int, env_steps: int, generator: Generator
    ) -> Tensor:
        inputs, next_inputs = self.inputs(batch, generator)
        with torch.no_grad():
            next_outputs = self._greedy_outputs(next_inputs, batch.next_mask)
            family = self.target.family
            targets = family.targets(next_outputs, batch.reward, batch.discount, generator)
        action = batch.transitions.action[:, None, None].expand(-1, 1, next_outputs.shape[-1])
        # The weights are divided by the minibatch size, so that a weighted sum is a mean.
        columns = [inputs, action, targets, weight * (count / len(weight))]
        mask = batch.transitions.mask
        columns.append(torch.ones_like(action[:, :, 0], dtype=torch.bool) if mask is None else mask)
        if self.auxiliary_loss:
            columns += self.auxiliary_loss.sample(len(weight), env_steps, generator)
        losses = []
        with seeded(env_steps):  # Dropout in a user's encoder samples from torch's generator.
            for minibatch in zip(*(column.chunk(count) for column in columns), strict=True):
                loss, gradients = self._gradients(*minibatch)
                self._step(self.optimizer, gradients, self.params.learning_rate(env_steps))
                losses.append(loss)
        return torch.cat(losses)

    def inputs(self, batch: Batch, generator: Generator) -> tuple[Tensor, Tensor]:
        """Return the network's inputs before the transitions, and after them."""
        normalize = self.network.normalize
        return normalize(batch.transitions.obs), normalize(batch.next_obs)

    def next_outputs(self, batch: Batch) -> Tensor:
        return self._greedy_outputs(self.network.normalize(batch.next_obs), batch.next_mask)

    def _greedy_outputs(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self.target(inputs)
        if self.params.double_q:
            values = self.network.action_values(inputs, self.network(inputs))
        else:
            values = self.target.action_values(inputs, outputs)
        return outputs[torch.arange(len(outputs)), masked(values, mask).argmax(-1)]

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
        strength = self.params.conservative_weight
        penalty = (
            partial(cql_penalty, self.network, action[:, 0, 0], mask, strength)
            if strength
            else None
        )
        if self.manual_backprop and not auxiliary:
            return backprop.gradients(self.network, inputs, action, targets, weight, penalty)
        auxiliary_loss: Tensor | float = 0.0
        if self.auxiliary_loss and auxiliary:
            auxiliary_inputs, *labels = auxiliary
            all_outputs = self.network(torch.cat([inputs, auxiliary_inputs]))
            outputs, auxiliary_outputs = all_outputs.split([len(inputs), len(auxiliary_inputs)])
            auxiliary_loss = self.auxiliary_loss(auxiliary_outputs, *labels)
        else:
            outputs = self.network(inputs)
        losses = self.network.family.loss(outputs.gather(1, action).squeeze(1), targets)
        if penalty:
            auxiliary_loss = auxiliary_loss + penalty(outputs)
        # The scalar auxiliary loss is added to every sample, and the weights sum to about 1.
        gradients = torch.autograd.grad(
            losses + auxiliary_loss, self.optimizer.parameters, weight, materialize_grads=True
        )
        return losses.detach(), gradients
