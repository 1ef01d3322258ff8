"""Losses that keep an agent close to the demonstrated actions, beside the learnt reward."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.q_network import QNetwork
from rayirl.agents.replay import uniform_index, uniform_sample
from rayirl.envs.transitions import Transitions
from rayirl.evaluation.occupancy import distinct_rows
from rayirl.irl.losses import margin_loss
from rayirl.irl.params import IRLParams
from rayirl.returns.families.base import MAX_SCALED_RETURN


class MarginLoss:
    """The large-margin loss on demonstrations, which keeps demonstrated actions ahead of others."""

    def __init__(self, expert: Transitions[Tensor], network: QNetwork, params: IRLParams) -> None:
        self.expert, self.network, self.params = expert, network, params
        mask = demonstrated_actions(expert.map(lambda x: x.cpu().numpy()), network.head.shape[0])
        self.demonstrated = torch.tensor(mask, device=network.device)

    def sample(self, size: int, env_steps: int, generator: Generator) -> Sequence[Tensor]:
        if not (settings := self.params.margin_at(env_steps)):
            return ()
        self.margin, self.weight = settings
        index = uniform_index(self.expert, size, generator)
        columns = self.expert.obs, self.expert.action, self.demonstrated
        obs, *labels = (column.index_select(0, index) for column in columns)
        return self.network.normalize(obs), *labels

    def __call__(self, outputs: Tensor, *labels: Tensor) -> Tensor:
        (action, demonstrated), q = labels, self.network.scaled_values(outputs)
        # `q` is scaled so that a return of 1 / (1 - gamma) is MAX_SCALED_RETURN.
        losses = margin_loss(q, action, demonstrated, self.margin * MAX_SCALED_RETURN)
        return self.weight * losses.mean()

    def gradient(self, values: np.ndarray, *labels: np.ndarray) -> np.ndarray:
        action, demonstrated = labels
        raised = np.where(demonstrated, values, values + self.margin * MAX_SCALED_RETURN)
        rows, gradient = np.arange(len(values)), np.zeros(values.shape, values.dtype)
        gradient[rows, raised.argmax(1)] = self.weight / len(values)
        gradient[rows, action] -= self.weight / len(values)
        return gradient


class CloningLoss:
    """The squared error of the actor's actions on demonstrations: the margin loss of a Box."""

    def __init__(
        self, expert: Transitions[Tensor], network: ActorCritic, params: IRLParams
    ) -> None:
        self.expert, self.network, self.params = expert, network, params

    def sample(self, size: int, env_steps: int, generator: Generator) -> Sequence[Tensor]:
        self.weight = self.params.cloning_weight_at(env_steps)
        if not self.weight:
            return ()
        steps = uniform_sample(self.expert, size, generator)
        return self.network.normalize(steps.obs), self.network.normalize_action(steps.action)

    def __call__(self, outputs: Tensor, *labels: Tensor) -> Tensor:
        return self.weight * (outputs - labels[0]).square().mean()

    def gradient(self, values: np.ndarray, *labels: np.ndarray) -> np.ndarray:
        return (values - labels[0]) * (2 * self.weight / values.size)


def demonstrated_actions(expert: Transitions[np.ndarray], actions: int) -> np.ndarray:
    """Return a mask [N, A] of the actions that the expert ever took on each observation."""
    distinct, state = distinct_rows(expert.obs)
    taken = np.zeros((len(distinct), actions), bool)
    taken[state, expert.action] = True
    return taken[state]
