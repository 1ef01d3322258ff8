"""A critic that is fitted to a fixed policy after its training, to predict its returns."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Self

import numpy as np
import torch
from torch import Generator, Tensor

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.fitted_evaluation import EvaluationBatch, fit_returns
from rayirl.agents.network import QHead, ReturnNetwork
from rayirl.agents.params import FlowParams, QParams
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays
from rayirl.nn.devices import seeded
from rayirl.nn.layers import MLP
from rayirl.nn.weights import restored

CRITIC_PREFIX = "evaluation."
"""Marks its weights among those of a stored model."""
FLOW = FlowParams(hidden=(128, 128), components=8, layers=1, convolutions=True)
"""Stored models depend on these values."""

Sampler = Callable[[int, Generator], tuple[Transitions[Tensor], Tensor]]
"""Samples transitions with their rewards, and the policy's action on each next observation."""


class EvaluationCritic(ReturnNetwork):
    """A flow critic, or with a Q-learner's `params` one with the layers of that Q-network."""

    centre: Tensor
    action_gain: Tensor
    """[columns], which standardise a Box's actions."""

    def __init__(
        self, encoding: Encoding, actions: Actions, params: OffPolicyParams | None = None
    ) -> None:
        self.kind: Literal["flow", "own"] = "own" if params else "flow"
        params = params or FLOW
        super().__init__(encoding, params)
        self.is_discrete, columns = bool(actions.count), 0 if actions.count else actions.columns
        self.trunk = MLP((self.encoder or encoding).features + columns, params.hidden)
        self.family = params.return_family()
        initial = self.family.initial_outputs()
        dueling = isinstance(params, QParams) and params.dueling
        self.head = QHead(self.trunk.out_features, actions.count or 1, initial, dueling)
        self.family.build()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("action_gain", torch.ones(columns))

    @classmethod
    def from_stored(
        cls,
        kind: str,
        encoding: Encoding,
        actions: Actions,
        params: OffPolicyParams,
        weights: Arrays,
    ) -> Self:
        """Build it from the weights of a model with these `params`."""
        own = {
            k.removeprefix(CRITIC_PREFIX): v
            for k, v in weights.items()
            if k.startswith(CRITIC_PREFIX)
        }
        build = partial(cls, encoding, actions, params if kind == "own" else None)
        return restored(build, own, runs_user_code=kind == "own" and bool(params.encoder))

    def standardise(self, obs: Tensor, action: Tensor) -> None:
        """Set the statistics of its inputs from a sample of the data."""
        self.normalizer.update(obs)
        if not self.is_discrete:
            std, self.centre = torch.std_mean(action, 0, correction=0)
            self.action_gain = torch.where(std > 0, 1 / std, 0)

    def all_outputs(self, obs: Tensor) -> Tensor:
        """Return the outputs [B, A, P] of every discrete action."""
        return self.head(self.trunk(self.features(self.normalizer(obs))))

    def box_outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.head.linear(self.trunk(self._box_inputs(obs, action)))

    def _box_inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        standardised = ((action - self.centre) * self.action_gain).clamp(-10, 10)
        return torch.cat([self.features(self.normalizer(obs)), standardised], 1)

    def mlp_inputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Split `forward`'s inputs into those of `trunk`, and indices among the head's actions."""
        obs, action = inputs.tensor_split([self.encoding.width], 1)
        if self.is_discrete:
            return self.features(self.normalizer(obs)), action[:, 0].long()
        return self._box_inputs(obs, action), action.new_zeros(len(action), dtype=torch.long)

    def predicted_outputs(
        self, obs: np.ndarray | Tensor, action: np.ndarray | Tensor | None
    ) -> Tensor:
        obs = torch.as_tensor(obs, device=self.device)
        if action is None:
            return self.all_outputs(obs)
        action = torch.as_tensor(action, device=self.device)
        if not self.is_discrete:
            return self.box_outputs(obs, action)
        outputs = self.all_outputs(obs)
        return outputs.gather(1, action.long().view(-1, 1, 1).expand(-1, 1, outputs.shape[2]))[:, 0]

    def forward(self, inputs: Tensor) -> Tensor:
        """Map encoded observations and actions, side by side, to the family's outputs [B, P]."""
        return self.predicted_outputs(*inputs.tensor_split([self.encoding.width], 1))

    def fit(self, sample: Sampler, gamma: float, updates: int, seed: int = 0) -> None:
        """Learn the returns of the policy whose actions `sample` gives."""

        def batch(count: int, generator: Generator) -> EvaluationBatch:
            steps, next_action = sample(count, generator)
            assert steps.reward is not None
            return EvaluationBatch(
                inputs=torch.column_stack([steps.obs, steps.action]),
                reward=steps.reward / float(self.return_scale),
                discount=gamma * ~steps.terminated,
                next_inputs=torch.column_stack([steps.next_obs, next_action]),
            )

        with seeded(seed):
            fit_returns(self, self.family, batch, updates, gamma, self.encoding.features, seed)
