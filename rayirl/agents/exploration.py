"""The learner's side of each exploration strategy: its schedule, its model and its bonus."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from rayirl.agents.exploration_models import QUANTILES, DynamicsModel
from rayirl.agents.q_update import QUpdate
from rayirl.agents.replay import Batch
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.layers import chosen
from rayirl.nn.weights import load_weights, weights_of
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import MAX_SCALED_RETURN

LEARNING_RATE = 1e-3
BATCHES_PER_STEP = 4
"""An exploration model takes one gradient step for so many of the Q-network's."""


class Exploration:
    """Exploration by noise alone, which learns nothing. The other strategies extend it."""

    max_bonus_return = 0.0
    """Roughly how much the bonus can add to a scaled return."""
    needs_reward = True
    """Whether updates wait for a reward other than 0, so that actions stay random until then."""

    def __init__(self) -> None:
        self.optimizer = Adam(())
        self.diagnostics: dict[str, Tensor] = {}

    def advance(self, env_steps: int) -> None:
        """Move any schedule on to this step."""

    def bonus(self, transitions: Transitions[Tensor]) -> Tensor | float:
        """Return the intrinsic reward [B], divided by the return scale."""
        return 0.0

    def update(self, batch: Batch, count: int) -> None:
        """Train the strategy's model on the transitions of `count` updates."""

    def notes(self) -> list[str]:
        return []

    def state(self) -> State:
        return {"optimizer": self.optimizer.state()}

    def restore(self, state: State) -> None:
        self.optimizer.restore(state["optimizer"])


class DirectedExploration(Exploration, ABC):
    """A strategy of Q-learning, whose strength is the network's `exploration_coef`."""

    needs_reward = False

    def __init__(self, q_update: QUpdate, seed: int) -> None:
        super().__init__()
        self.q_update = q_update
        self.network, self.params = q_update.network, q_update.params

    @abstractmethod
    def schedule(self, env_steps: int) -> float:
        """Return the factor by which `exploration_weight` is multiplied at this step."""

    def advance(self, env_steps: int) -> None:
        coef = self.params.exploration_weight * self.schedule(env_steps)
        self.network.exploration_coef.fill_(coef)

    def _fit(self, loss: Callable[..., Tensor], count: int, *columns: Tensor) -> tuple[Tensor, ...]:
        """Take gradient steps on minibatches of `columns`, and return the last minibatch."""
        steps = math.ceil(count / BATCHES_PER_STEP)
        for minibatch in zip(*(column.chunk(steps) for column in columns), strict=True):
            gradients = torch.autograd.grad(loss(*minibatch), self.optimizer.parameters)
            self.q_update.group.average(gradients)
            self.optimizer.step(gradients, LEARNING_RATE)
        return minibatch


class Optimism(DirectedExploration):
    """The decaying schedule of Mavrin et al. (2019), for `policies.optimistic`."""

    def schedule(self, env_steps: int) -> float:
        return 50 * math.sqrt(math.log(env_steps + 3) / (env_steps + 3))


class Thompson(DirectedExploration):
    """Trains the network's ensemble on Bellman targets, for `policies.ThompsonSampling`."""

    def __init__(self, q_update: QUpdate, seed: int) -> None:
        super().__init__(q_update, seed)
        assert self.network.ensemble
        self.ensemble = self.network.ensemble
        self.optimizer = Adam(self.ensemble.trained.parameters())

    def schedule(self, env_steps: int) -> float:
        return 1.0

    def update(self, batch: Batch, count: int) -> None:
        network, transitions = self.network, batch.transitions
        with torch.no_grad():
            next_outputs = self.q_update.next_outputs(batch)
            z = network.family.distribution(next_outputs)
            next_quantiles = z.quantiles(midpoints(QUANTILES, next_outputs))
            targets = batch.reward + batch.discount * next_quantiles
        columns = network.normalize(transitions.obs), transitions.action, targets.T
        inputs, action, _ = self._fit(self.ensemble.loss, count, *columns)
        with torch.no_grad():
            variances = torch.stack(self.ensemble.variances(inputs))
        stds = chosen(variances.movedim(0, -1), action).mean(0).sqrt()
        epistemic, aleatoric = stds * network.return_scale
        self.diagnostics = {"epistemic_std": epistemic, "aleatoric_std": aleatoric}


class Curiosity(DirectedExploration):
    """Adds the error of a learnt dynamics model to the reward, with a weight that decays to 0."""

    def __init__(self, q_update: QUpdate, seed: int) -> None:
        super().__init__(q_update, seed)
        with seeded(seed):
            dynamics = DynamicsModel(self.network.encoding.features, self.network.head.shape[0])
        self.dynamics = dynamics.to(self.network.device)
        self.optimizer = Adam(self.dynamics.parameters())
        self.max_bonus_return = self.params.exploration_weight * MAX_SCALED_RETURN

    def schedule(self, env_steps: int) -> float:
        return max(1 - env_steps / (self.params.exploration_share * self.params.schedule_steps), 0)

    def bonus(self, transitions: Transitions[Tensor]) -> Tensor | float:
        """Scale the surprise so that, at weight 1, typical steps add up to the largest return."""
        weight = self.network.exploration_coef
        if weight.is_cpu and not weight:  # Asking a GPU costs more than the work.
            return 0.0
        surprise = self.dynamics.surprise(*self._columns(transitions))
        return weight * MAX_SCALED_RETURN * max(1 - self.params.gamma, 0.002) * surprise

    def update(self, batch: Batch, count: int) -> None:
        self._fit(self.dynamics.loss, count, *self._columns(batch.transitions))
        self.diagnostics = {"dynamics_error": self.dynamics.mean_error}

    def notes(self) -> list[str]:
        if not self.network.exploration_coef:
            return []
        return [
            "The returns include curiosity's bonus, which had not yet decayed to 0. Train for "
            "longer, or lower params.exploration_share or params.schedule_steps."
        ]

    def state(self) -> State:
        return super().state() | {"dynamics": weights_of(self.dynamics)}

    def restore(self, state: State) -> None:
        super().restore(state)
        load_weights(self.dynamics, state["dynamics"])

    def _columns(self, transitions: Transitions[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        normalize = self.network.normalizer
        return normalize(transitions.obs), transitions.action, normalize(transitions.next_obs)


EXPLORATIONS: dict[str, Callable[[QUpdate, int], Exploration]] = {
    "epsilon": lambda q_update, seed: Exploration(),
    "optimism": Optimism,
    "thompson": Thompson,
    "curiosity": Curiosity,
}
