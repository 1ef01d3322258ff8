"""The RLlib Learner that hosts the agent."""

import secrets
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor, distributed

from rayirl.agents.learner import Agent
from rayirl.nn.weights import weights_of

AGENT = "agent"


class ProcessGroupTeam:
    """The learners of one algorithm, in the process group that RLlib has set up."""

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def average(self, gradients: Sequence[Tensor]) -> None:
        flat = torch.cat([gradient.ravel() for gradient in gradients])
        distributed.all_reduce(flat)
        for gradient, total in zip(
            gradients, flat.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(total.view_as(gradient) / self.size)


class QLearner(TorchLearner):
    """Receives fresh transitions only. The replay buffer lives here, on the learner's device."""

    agent_class: ClassVar[Any] = Agent

    def build(self) -> None:
        super().build()
        network = self.module[DEFAULT_MODULE_ID].network.to(self._device)
        seed = secrets.randbits(31) if self.config.seed is None else self.config.seed
        seed = torch.tensor(seed, device=self._device)
        team = ProcessGroupTeam() if self.config.num_learners > 1 else None
        if team:
            for tensor in (seed, *network.parameters()):
                distributed.broadcast(tensor.data, src=0)
        self.agent = self.agent_class(network, self.config.params, int(seed), team)

    def update(self, *, training_data: Any, **kwargs: Any) -> dict[str, Any]:
        fresh = training_data.batches[0] if training_data.batches else training_data.batch
        loss = self.agent.learn(dict(fresh[DEFAULT_MODULE_ID]))
        return {"loss": loss} | self.status()

    def compute_loss_for_module(self, *, batch: Any, **kwargs: Any) -> None:
        """RLlib asks for one, but `update` leaves losses to the agent."""

    def status(self) -> dict[str, Any]:
        agent = self.agent
        counts: dict[str, Any] = {"env_steps": agent.env_steps, "updates": agent.updates}
        counts |= {"device": agent.device.type, "diagnostics": agent.diagnostics()}
        return counts | {"epsilon": agent.epsilon, "weights": weights_of(agent.network)}

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> Any:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component(AGENT, components, not_components):
            state[AGENT] = self.agent.state()
        return state

    def set_state(self, state: Any) -> None:
        super().set_state(state)
        if AGENT in state:
            self.agent.restore(state[AGENT])

    def configure_optimizers(self) -> None:
        """The agent has its own."""

    def _make_modules_ddp_if_necessary(self) -> None:
        """The team averages the gradients."""
