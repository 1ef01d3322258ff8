"""Behavioural cloning: the policy under which the demonstrated actions are likeliest."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.params import CloningParams
from rayirl.nn.adam import Adam
from rayirl.nn.layers import Inputs, Trunk
from rayirl.nn.weights import load_weights, seeded, weights_of

MIN_SPREAD = 0.05  # Of the actions' own. A demonstrator with no noise would drive it to 0.


class PolicyNetwork(nn.Module):
    """Logits of discrete actions, or the mean of a Gaussian over standardised continuous ones."""

    centre: Tensor
    spread: Tensor

    def __init__(self, encoding: Encoding, actions: Actions, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.encoding, self.actions, self.hidden = encoding, actions, hidden
        widths = [encoding.features, *hidden]
        self.inputs, self.trunk = Inputs(encoding), Trunk(widths)
        self.last = nn.Linear(widths[-1], actions.count or actions.columns)
        if not actions.count:
            self.log_width = nn.Parameter(torch.zeros(actions.columns))
            self.register_buffer("centre", torch.zeros(actions.columns))
            self.register_buffer("spread", torch.ones(actions.columns))

    def forward(self, rows: Tensor) -> Tensor:
        outputs = self.last(self.trunk(self.inputs(rows)))
        return outputs if self.actions.count else self.centre + self.spread * outputs

    def log_prob(self, rows: Tensor, action: Tensor) -> Tensor:
        """[B]"""
        if self.actions.count:
            return -nn.functional.cross_entropy(self(rows), action, reduction="none")
        width = self.spread * (self.log_width.exp() + MIN_SPREAD)
        return Normal(self(rows), width, validate_args=False).log_prob(action).sum(1)

    @torch.inference_mode()
    def values(self, rows: np.ndarray) -> np.ndarray:
        return self(torch.as_tensor(rows, device=self.last.bias.device)).cpu().numpy()

    def greedy(self, rows: np.ndarray) -> np.ndarray:
        outputs = self.values(rows)
        return outputs.argmax(1) if self.actions.count else outputs.clip(*self.actions.limits)


class Cloning:
    def __init__(
        self,
        expert: Transitions,
        encoding: Encoding,
        actions: Actions,
        params: CloningParams,
        seed: int,
    ) -> None:
        self.params, self.generator = params, torch.Generator().manual_seed(seed)
        with seeded(seed):
            self.network = PolicyNetwork(encoding, actions, params.hidden)
        self.obs, self.action = torch.tensor(expert.obs), torch.tensor(expert.action)
        self.network.inputs.observe(self.obs)
        if not actions.count:
            spread, centre = torch.std_mean(self.action, 0, correction=0)
            self.network.centre, self.network.spread = centre, spread.clamp_min(1e-6)
        self.optimizer = Adam(self.network.parameters())

    def update(self, lr: float) -> float:
        rows = torch.randint(len(self.obs), (self.params.batch_size,), generator=self.generator)
        loss = -self.network.log_prob(self.obs[rows], self.action[rows]).mean()
        self.optimizer.step(torch.autograd.grad(loss, self.optimizer.parameters), lr)
        return loss.item()

    def export(self) -> tuple[PolicyNetwork, None]:
        return self.network, None

    def state(self) -> State:
        return {
            "network": weights_of(self.network),
            "optimizer": self.optimizer.state(),
            "generator": self.generator.get_state().numpy(),
        }

    def restore(self, state: State) -> None:
        load_weights(self.network, state["network"])
        self.optimizer.restore(state["optimizer"])
        self.generator.set_state(torch.tensor(state["generator"]))
