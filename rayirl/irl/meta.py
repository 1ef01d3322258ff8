"""Meta-IRL: a prior over the reward's weights, which is learnt from tasks whose rewards differ.

Task i has the weights  mean + context_i @ directions + residual_i.  The prior, `mean` and
`directions`, is shared. Each task's context and residual are maximum a posteriori estimates under
Gaussian priors. A new task fits only its own, so its few demonstrations need only place it among
the earlier tasks, while many demonstrations can move the residual to any reward.
"""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Generator, Tensor, nn
from torch.nn.utils import parameters_to_vector

from rayirl.agents.replay import ReplayBuffer
from rayirl.envs.learnt_reward import PRIOR_PREFIX, Reward, reward_weights
from rayirl.io.storage import Arrays, State
from rayirl.irl.estimated_mdp import EstimatedMDPRewardLearner
from rayirl.irl.meta_params import MetaIRLParams
from rayirl.irl.reward_learner import RewardLearner
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.weights import load_weights, weights_of

CONTEXT_PRECISION, RESIDUAL_PRECISION = 1.5, 30
"""The inverse variances of the priors on a task's context and on its residual."""
WEIGHT_DECAY = 0.004
"""The L2 penalty on the shared weights, relative to the loss of one demonstrated step."""
CONTEXT_LR_FACTOR, INITIAL_CONTEXT_STD = 30, 0.3
NO_PRIOR = (
    "With one task and no init_from, meta_irl has no other rewards to learn a prior from. List "
    "several `tasks`, or give such a model as init_from."
)


class Prior(nn.Module):
    """The mean [P] of the reward's P weights, and the directions [rank, P] in which tasks vary."""

    def __init__(self, mean: Tensor, rank: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(mean.detach().clone())
        self.directions = nn.Parameter(mean.new_zeros(rank, len(mean)))


class MetaRewardLearner(EstimatedMDPRewardLearner):
    """Trains one task's context and residual, and the prior unless it adapts a stored one."""

    params: MetaIRLParams

    def __init__(self, *parts: Any, temperature: float | None) -> None:
        super().__init__(*parts, temperature=temperature)
        self.weights = list(self.network.layers.parameters())
        self.prior = Prior(parameters_to_vector(self.weights), self.params.context_size)
        with seeded(self.seed):
            context = INITIAL_CONTEXT_STD * torch.randn(self.params.context_size)
        own = {"context": context, "residual": torch.zeros(len(self.prior.mean))}
        self.task = nn.ParameterDict(own).to(self.q_network.device)
        self.optimizer = Adam(self.prior.parameters())
        self.task_optimizers = {name: Adam([each]) for name, each in self.task.items()}
        self.is_shared = False

    def share(self, other: RewardLearner) -> None:
        """From now on, train the prior of another task's learner, on the same normalised inputs."""
        other = cast(MetaRewardLearner, other)
        self.prior, self.optimizer = other.prior, other.optimizer
        self.network.normalizer = other.network.normalizer
        self.network.normalizer.update(self.expert.obs)
        self.is_shared = other.is_shared = True

    def take_steps(
        self, replay: ReplayBuffer, count: int, generator: Generator, decay: float
    ) -> None:
        self._set_weights()  # The other tasks have moved the prior.
        for _ in range(count):
            loss = self.sampled_loss(replay, generator, decay)
            gradient = parameters_to_vector(torch.autograd.grad(loss, self.weights))
            self._step(gradient, self.params.reward_lr * decay)
            self._set_weights()

    @torch.no_grad()
    def _step(self, gradient: Tensor, lr: float) -> None:
        """Step each term of the weights, given the gradient [P] of the mean loss by their sum."""
        prior, context, steps = self.prior, self.task["context"], len(self.expert)
        by_context = prior.directions @ gradient + CONTEXT_PRECISION / steps * context
        by_residual = gradient + RESIDUAL_PRECISION / steps * self.task["residual"]
        if self.is_shared or not self.is_warm:
            by_directions = context.outer(gradient) + WEIGHT_DECAY * prior.directions
            self.optimizer.step([gradient + WEIGHT_DECAY * prior.mean, by_directions], lr)
        self.task_optimizers["context"].step([by_context], CONTEXT_LR_FACTOR * lr)
        self.task_optimizers["residual"].step([by_residual], lr)

    @torch.no_grad()
    def _set_weights(self) -> None:
        prior, task = self.prior, self.task
        flat = prior.mean + task["context"] @ prior.directions + task["residual"]
        sizes = [weight.numel() for weight in self.weights]
        for weight, values in zip(self.weights, flat.split(sizes), strict=True):
            weight.copy_(values.view_as(weight))

    def warm_start(self, weights: Arrays) -> None:
        """Start from the mean of a stored model's prior."""
        super().warm_start(weights)
        load_weights(self.prior, reward_weights(weights, PRIOR_PREFIX))
        nn.init.zeros_(self.task["context"])
        self._set_weights()

    def export(self) -> Reward:
        return replace(super().export(), prior=weights_of(self.prior))

    def notes(self) -> list[str]:
        return super().notes() + ([] if self.is_shared or self.is_warm else [NO_PRIOR])

    def state(self) -> State:
        optimizers = {name: each.state() for name, each in self.task_optimizers.items()}
        own = {"prior": weights_of(self.prior), "task": weights_of(self.task)}
        return super().state() | own | {"task_optimizers": optimizers}

    def restore(self, state: State, updates: int) -> None:
        super().restore(state, updates)
        load_weights(self.prior, state["prior"])
        load_weights(self.task, state["task"])
        for name, optimizer in self.task_optimizers.items():
            optimizer.restore(state["task_optimizers"][name])
