"""What the agent learns in order to explore, beside its returns."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rayirl.agents.buffer import Batch
from rayirl.agents.exploration_models import QUANTILES, Dynamics
from rayirl.agents.network import QNetwork
from rayirl.agents.params import QParams
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, seeded, weights_of
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import MAX_SCALED_RETURN

LEARNING_RATE, BATCHES_PER_STEP, STEPS_PER_DRAW = 1e-3, 4, 1_000


class Explorer:
    """With `exploration: epsilon` it does nothing."""

    def __init__(self, network: QNetwork, params: QParams, seed: int) -> None:
        self.network, self.params, self.seed, self.dynamics = network, params, seed, None
        if params.exploration == "curiosity":
            with seeded(seed):
                self.dynamics = Dynamics(network.encoding.features, network.head.shape[0])
            self.dynamics.to(network.unit.device)
        self.model = self.dynamics or network.doubt
        parameters = self.model.parameters() if self.model else ()
        self.optimizer = Adam(each for each in parameters if each.requires_grad)
        self.diagnostics: dict[str, float] = {}

    def schedule(self, env_steps: int) -> None:
        """The weight travels to the env runners with the network."""
        params, t, size = self.params, env_steps + 3, 1.0
        match params.exploration:
            case "optimism":
                size = 50 * math.sqrt(math.log(t) / t)
            case "curiosity":
                size = max(1 - env_steps / (params.exploration_share * params.schedule_steps), 0)
            case "thompson":  # A draw that changed at every step would only dither.
                size = np.random.default_rng([self.seed, env_steps // STEPS_PER_DRAW]).normal()
        self.network.exploration_coef.fill_(params.exploration_weight * size)

    @property
    def largest_return(self) -> float:
        """Roughly what its bonus can add to a return, in units."""
        return self.params.exploration_weight * MAX_SCALED_RETURN if self.dynamics else 0.0

    def notes(self) -> list[str]:
        if not (self.dynamics and self.network.exploration_coef):
            return []
        return [
            "The returns include curiosity's bonus, which had not yet faded. Train for longer, "
            "or lower params.exploration_share or params.schedule_steps."
        ]

    def bonus(self, batch: Batch) -> Tensor | float:
        """[B] in the network's unit. At weight 1, usual steps add up to the largest return."""
        if not (self.dynamics and (weight := float(self.network.exploration_coef))):
            return 0.0
        surprise = self.dynamics.surprise(*self._transitions(batch))
        return weight * MAX_SCALED_RETURN * max(1 - self.params.gamma, 0.002) * surprise

    def learn(
        self,
        batch: Batch,
        count: int,
        later: Callable[[], tuple[Tensor, Batch]],
        average: Callable[[list[Tensor]], None],
    ) -> None:
        """`later` gives the outputs at the next state, with the reward and discount up to it."""
        if not self.model:
            return
        network = self.network
        with torch.no_grad():
            features, action, goal = self._transitions(batch)
            if network.doubt:
                outputs, ahead = later()
                z = network.head.distribution(outputs).quantiles(midpoints(QUANTILES, outputs))
                goal = (ahead["reward"] + ahead["discount"] * z).T
        steps = -(-count // BATCHES_PER_STEP)
        for part in zip(*(each.chunk(steps) for each in (features, action, goal)), strict=True):
            loss = self.model.loss(*part)
            average(gradients := list(torch.autograd.grad(loss, self.optimizer.parameters)))
            self.optimizer.step(gradients, LEARNING_RATE)
        self._diagnose(*part[:2])

    @torch.no_grad()
    def _diagnose(self, features: Tensor, action: Tensor) -> None:
        if self.dynamics:
            self.diagnostics = {"dynamics_error": float(self.dynamics.usual_error)}
        if self.network.doubt:
            variances = torch.stack(self.network.doubt.variances(features))
            taken = variances[:, torch.arange(len(action)), action].mean(1).sqrt()
            spreads = (taken * float(self.network.unit)).tolist()
            self.diagnostics = dict(zip(("epistemic_std", "aleatoric_std"), spreads, strict=True))

    def _transitions(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.network.inputs
        return inputs(batch["obs"]), batch["action"], inputs(batch["next_obs"])

    def state(self) -> State:
        dynamics = self.dynamics and weights_of(self.dynamics)
        return {"optimizer": self.optimizer.state(), "dynamics": dynamics}

    def restore(self, state: State) -> None:
        self.optimizer.restore(state["optimizer"])
        if self.dynamics:
            load_weights(self.dynamics, state["dynamics"])
