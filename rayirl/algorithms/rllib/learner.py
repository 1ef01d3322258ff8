"""Wraps `agents.learner.Learner` in an RLlib Learner, which only provides a process and device."""

import secrets
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import distributed

from rayirl.agents.learner import Learner, LearnerFactory
from rayirl.agents.parallel import DataParallelGroup
from rayirl.utils.preemption import exit_on_sigterm

STATE_KEY = "agent"


class RLlibLearner(TorchLearner):
    learner: Learner | None = None

    def start(self, make_learner: LearnerFactory) -> None:
        """Build `learner` on the RLModule's network. All learners get the same weights and seed."""
        if self.config.num_learners:
            exit_on_sigterm()
        network = self.module[DEFAULT_MODULE_ID].network.to(self._device)
        seed = secrets.randbits(31) if self.config.seed is None else self.config.seed
        seed = torch.tensor(seed, device=self._device)
        group = DataParallelGroup(self.config.num_learners or 1)
        if group.size > 1:
            for tensor in (seed, *network.parameters()):
                distributed.broadcast(tensor.data, src=0)
        self.learner = make_learner(network, int(seed), group)

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> Any:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self.learner and self._check_component(STATE_KEY, components, not_components):
            state[STATE_KEY] = self.learner.state()
        return state

    def set_state(self, state: Any) -> None:
        super().set_state(state)
        if self.learner and STATE_KEY in state:
            self.learner.restore(state[STATE_KEY])

    def compute_loss_for_module(self, *, batch: Any, **kwargs: Any) -> None:
        """Do nothing: `learner` computes its own losses."""

    def configure_optimizers(self) -> None:
        """Do nothing: `learner` has its own optimiser."""

    def _make_modules_ddp_if_necessary(self) -> None:
        """Do nothing: `DataParallelGroup` averages the gradients."""
