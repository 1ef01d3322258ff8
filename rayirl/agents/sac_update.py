"""The soft actor-critic update, which every return family shares."""

from copy import deepcopy

import torch
from torch import Generator, Tensor

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.conservative import cloning_penalty
from rayirl.agents.fitted_evaluation import EvaluationBatch, fit_returns
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.replay import Batch, ReplayBuffer
from rayirl.agents.rewards import RewardSource
from rayirl.agents.sac_params import ActorCriticParams
from rayirl.agents.update import AuxiliaryLoss, Update
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, seeded, weights_of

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
        self.updates, self.entropy = 0, 0.0

    def __call__(
        self, batch: Batch, weight: Tensor, count: int, env_steps: int, generator: Generator
    ) -> Tensor:
        network, lr = self.network, self.params.learning_rate(env_steps)
        shape = 2, *batch.transitions.action.shape
        noise, next_noise = torch.randn(shape, generator=generator).to(network.device)
        columns = [
            network.normalize(batch.transitions.obs),
            network.normalize_action(batch.transitions.action),
            noise,
            weight * (count / len(weight)),  # So that a weighted sum over a minibatch is a mean.
        ]
        losses, log_pis = [], []
        with seeded(env_steps):  # Dropout in a user's encoder samples from torch's generator.
            columns.append(self._targets(batch, next_noise, generator))
            if self.auxiliary_loss:
                columns += self.auxiliary_loss.sample(len(weight), env_steps, generator)
            for minibatch in zip(*(column.chunk(count) for column in columns), strict=True):
                inputs, action, noise, weight, targets, *auxiliary = minibatch
                features = network.features(inputs)
                losses.append(self._update_critics(features, action, targets, weight, lr))
                self.updates += 1
                if self.updates % self.params.actor_every == 0:
                    log_pis.append(
                        self._update_actor(features.detach(), action, noise, auxiliary, lr)
                    )
        if log_pis:
            self.entropy = -float(torch.cat(log_pis).mean()) / len(network.centre)
        return torch.cat(losses)

    @torch.no_grad()
    def _targets(self, batch: Batch, noise: Tensor, generator: Generator) -> Tensor:
        """Return r + gamma (Z' + entropy bonus), where Z' is the whole of the lowest critic's."""
        network, target = self.network, self.target
        inputs = network.normalize(batch.next_obs)
        action, log_pi = network.actor.sample(network.features(inputs), noise)
        critic_inputs = target.critic_inputs(target.features(inputs), action)
        outputs = torch.stack([critic(critic_inputs) for critic in target.critics])
        lowest = target.scaled_values(outputs).argmin(0) if len(outputs) > 1 else 0
        bonus = -network.log_temperature.exp() * (log_pi + self.target_entropy)
        reward = batch.reward + batch.discount * bonus
        next_outputs = outputs[lowest, torch.arange(len(inputs))]
        return target.family.targets(next_outputs, reward, batch.discount, generator)

    def _update_critics(
        self, features: Tensor, action: Tensor, targets: Tensor, weight: Tensor, lr: float
    ) -> Tensor:
        network = self.network
        inputs = network.critic_inputs(features, action)
        each = [network.family.loss(critic(inputs), targets) for critic in network.critics]
        losses = torch.stack(each).mean(0)
        parameters = self.optimizer.parameters
        gradients = torch.autograd.grad(losses, parameters, weight, materialize_grads=True)
        self._step(self.optimizer, gradients, lr)
        return losses.detach()

    def _update_actor(
        self, features: Tensor, logged: Tensor, noise: Tensor, auxiliary: list[Tensor], lr: float
    ) -> Tensor:
        """Raise the risk measure plus the entropy, tune the temperature, and return log pi [B].

        Several critics take turns, which costs less than their mean would.
        """
        network = self.network
        action, log_pi = network.actor.sample(features, noise)
        critic = network.critics[self.updates // self.params.actor_every % len(network.critics)]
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
        self._step(self.actor_optimizer, [*actor_gradients, excess_entropy], lr)
        return log_pi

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

    def diagnostics(self) -> dict[str, float]:
        """The entropy is per entry of an action, and the temperature in the reward's units."""
        temperature = float(self.network.log_temperature.detach().exp() * self.network.return_scale)
        return super().diagnostics() | {"entropy": self.entropy, "temperature": temperature}

    def state(self) -> State:
        actor = {"actor_optimizer": self.actor_optimizer.state(), "entropy": self.entropy}
        return super().state() | actor

    def restore(self, state: State) -> None:
        super().restore(state)
        self.actor_optimizer.restore(state["actor_optimizer"])
        self.updates, self.entropy = state["updates"], state["entropy"]
