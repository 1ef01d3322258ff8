"""The soft actor-critic update, which every return family shares."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Generator, Tensor

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.compiled_sac import CompiledSAC
from rayirl.agents.conservative import cloning_penalty
from rayirl.agents.fitted_evaluation import EvaluationBatch, fit_returns
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.replay import Batch, ReplayBuffer
from rayirl.agents.rewards import RewardSource
from rayirl.agents.sac_params import ActorCriticParams
from rayirl.agents.update import AuxiliaryLoss, Update, joined, minibatches
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State
from rayirl.nn.adam import Adam
from rayirl.nn.devices import draw, seeded
from rayirl.nn.layers import chosen
from rayirl.nn.weights import load_weights, weights_of

RECENT_FRACTION = 0.2
"""Fitted evaluation samples half of each batch from this fraction of the buffer: the newest."""


class SACUpdate(Update):
    """Trains the critics on the target of the one with the lowest value, and the actor on them.

    The entropy bonus is -temperature * (log pi + target entropy). Its mean is 0 once the
    temperature has settled, so it favours neither longer nor shorter episodes.
    """

    network: ActorCritic
    target: ActorCritic
    params: ActorCriticParams

    def __init__(
        self,
        network: ActorCritic,
        params: ActorCriticParams,
        group: DataParallelGroup,
        auxiliary_loss: AuxiliaryLoss | None,
    ) -> None:
        super().__init__(network, params, group, auxiliary_loss)
        self.optimizer = Adam(network.critic_parameters())
        self.actor_optimizer = Adam([*network.actor.parameters(), network.log_temperature])
        self.target_entropy = params.target_entropy * len(network.centre)
        self.updates, self.entropy = 0, torch.zeros((), device=network.device)

    def __call__(
        self, batch: Batch, weight: Tensor, count: int, env_steps: int, generator: Generator
    ) -> Tensor:
        network, lr = self.network, self.params.learning_rate(env_steps)
        shape = 2, *batch.transitions.action.shape
        noise, next_noise = draw(torch.randn, shape, generator=generator, device=network.device)
        columns = [
            network.normalize(batch.transitions.obs),
            network.normalize_action(batch.transitions.action),
            noise,
            weight * (count / len(weight)),  # So that a weighted sum over a minibatch is a mean.
        ]
        compiled = self.compiled()
        sac: Any = compiled or self
        critic_step = self._step_function(self.optimizer, lr, bool(compiled))
        actor_step = self._step_function(self.actor_optimizer, lr, bool(compiled))
        losses, log_pis = [], []
        with seeded(env_steps, network.device):  # For dropout in a user's encoder.
            columns.append(self._targets(batch, next_noise, generator))
            if self.auxiliary_loss:
                columns += self.auxiliary_loss.sample(len(weight), env_steps, generator)
            for minibatch in minibatches(columns, count, bool(compiled)):
                inputs, action, noise, weight, targets, *auxiliary = minibatch
                features = network.features(inputs)
                loss, gradients = sac.critic_gradients(features, action, targets, weight)
                critic_step(gradients)
                losses.append(loss)
                self.updates += 1
                turn, is_early = divmod(self.updates, self.params.actor_every)
                if not is_early:
                    # Several critics take turns, which costs less than their mean would.
                    given = turn % len(network.critics), features, action, noise, auxiliary
                    log_pi, gradients = sac.actor_gradients(*given)
                    actor_step(gradients)
                    log_pis.append(log_pi)
        if log_pis:
            self.entropy = -joined(log_pis).mean() / len(network.centre)
        return joined(losses)

    def compiled(self) -> CompiledSAC | None:
        """Return what computes `critic_gradients` and `actor_gradients` without autograd."""
        network, weight = self.network, self.params.conservative_weight
        if not (network.is_risk_neutral and (family := network.compiled_family())):
            return None
        return CompiledSAC(network, family, self.target_entropy, weight, self.auxiliary_loss)

    @torch.no_grad()
    def _targets(self, batch: Batch, noise: Tensor, generator: Generator) -> Tensor:
        """Return r + gamma (Z' + entropy bonus), where Z' is the whole of the lowest critic's."""
        network, target = self.network, self.target
        inputs = network.normalize(batch.next_obs)
        action, log_pi = network.actor.sample(network.features(inputs), noise)
        critic_inputs = target.critic_inputs(target.features(inputs), action)
        outputs = torch.stack([critic(critic_inputs) for critic in target.critics], 1)
        lowest = outputs[:, 0]
        if len(target.critics) > 1:
            lowest = chosen(outputs, target.scaled_values(outputs).argmin(1))
        bonus = -network.log_temperature.exp() * (log_pi + self.target_entropy)
        reward = batch.reward + batch.discount * bonus
        return target.family.targets(lowest, reward, batch.discount, generator)

    def critic_gradients(
        self, features: Tensor, action: Tensor, targets: Tensor, weight: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the critics' mean losses [B], and the gradients of their weighted sum."""
        network = self.network
        inputs = network.critic_inputs(features, action)
        each = [network.family.loss(critic(inputs), targets) for critic in network.critics]
        losses = torch.stack(each).mean(0)
        parameters = self.optimizer.parameters
        gradients = torch.autograd.grad(losses, parameters, weight, materialize_grads=True)
        return losses.detach(), gradients

    def actor_gradients(
        self,
        critic_index: int,
        features: Tensor,
        logged: Tensor,
        noise: Tensor,
        auxiliary: Sequence[Tensor],
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return log pi [B], and the gradients by the actor's parameters and the temperature.

        They raise the risk measure plus the entropy, and move the entropy towards its target.
        """
        network, features = self.network, features.detach()
        action, log_pi = network.actor.sample(features, noise)
        critic = network.critics[critic_index]
        value = network.scaled_values(critic(network.critic_inputs(features, action)))
        loss = (network.log_temperature.detach().exp() * log_pi - value).mean()
        if conservative_weight := self.params.conservative_weight:
            loss = loss + conservative_weight * cloning_penalty(
                action, logged, network.action_gain > 0
            )
        if self.auxiliary_loss and auxiliary:
            inputs, *labels = auxiliary
            with torch.no_grad():
                demonstrated = network.features(inputs)
            loss = loss + self.auxiliary_loss(network.actor.mode(demonstrated), *labels)
        log_pi = log_pi.detach()
        actor_gradients = torch.autograd.grad(loss, self.actor_optimizer.parameters[:-1])
        excess_entropy = -log_pi.mean() - self.target_entropy
        return log_pi, [*actor_gradients, excess_entropy]

    def next_outputs(self, batch: Batch) -> Tensor:
        return self.network.greedy_outputs(batch.next_obs, None)

    @torch.no_grad()
    def sync_target(self) -> None:
        rate = 1 - (1 - self.params.tau) ** self.params.target_every
        pairs = zip(
            self.target.critics.parameters(), self.network.critics.parameters(), strict=True
        )
        for copy, source in pairs:
            copy.lerp_(source, rate)
        if self.target.encoder and self.network.encoder:  # It may have batch statistics.
            source_of = self.network.encoder.state_dict()
            for name, copy in self.target.encoder.state_dict().items():
                source = source_of[name]
                copy.copy_(copy.lerp(source, rate) if copy.is_floating_point() else source)

    def exported(self, weights: Arrays, replay: ReplayBuffer, rewards: RewardSource) -> Arrays:
        """Fit the evaluation critic to the deterministic policy, starting from the first critic."""
        if not self.updates:
            return weights
        network, gamma = deepcopy(self.network), self.params.gamma
        load_weights(network, weights)
        network.evaluation_critic.load_state_dict(network.critics[0].state_dict())
        recent = max(int(RECENT_FRACTION * len(replay)), 1)

        @torch.no_grad()
        def sample(count: int, generator: Generator) -> EvaluationBatch:
            halves = [replay.uniform(count // 2, generator, newest) for newest in (0, recent)]
            steps = Transitions.join(halves, lambda pair: torch.stack(pair, 1).flatten(0, 1))
            action = network.normalize_action(steps.action)
            return EvaluationBatch(
                inputs=network.critic_inputs(network.encode(steps.obs), action),
                reward=rewards(steps) / float(network.return_scale),
                discount=gamma * ~steps.terminated,
                next_inputs=network.critic_inputs(network.encode(steps.next_obs)),
            )

        updates, width = self.params.evaluation_updates, network.encoding.features
        with seeded(0):
            fit_returns(network.evaluation_critic, network.family, sample, updates, gamma, width)
        return weights_of(network)

    def diagnostics(self) -> dict[str, Tensor]:
        """The entropy is per entry of an action, and the temperature in the reward's units."""
        temperature = self.network.log_temperature.detach().exp() * self.network.return_scale
        return super().diagnostics() | {"entropy": self.entropy, "temperature": temperature}

    def state(self) -> State:
        actor = {"actor_optimizer": self.actor_optimizer.state(), "entropy": float(self.entropy)}
        return super().state() | actor

    def restore(self, state: State) -> None:
        super().restore(state)
        self.actor_optimizer.restore(state["actor_optimizer"])
        self.updates = state["updates"]
        self.entropy.fill_(state["entropy"])
