"""The learner: it stores transitions, and decides when and on which of them to update."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.collector import Rollout
from rayirl.agents.evaluation_critic import CRITIC_PREFIX
from rayirl.agents.network import Network
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.precompiling import precompile
from rayirl.agents.replay import DemonstrationReplay, ReplayBuffer
from rayirl.agents.rewards import EnvReward, RewardSource
from rayirl.agents.update import AuxiliaryLoss
from rayirl.envs.learnt_reward import without_reward
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State
from rayirl.nn.compiled import blas_threads
from rayirl.nn.devices import to_host
from rayirl.nn.weights import load_weights, weights_of, with_current_names
from rayirl.returns.families.base import MAX_SCALED_RETURN

MAX_VALUES_PER_BATCH = 2**22
"""Bounds memory: the most network inputs and outputs of the minibatches sampled together."""


class LearnerStatus(NamedTuple):
    """What the loop needs from a learner, which may be in another process."""

    weights: Arrays
    epsilon: float
    env_steps: int
    updates: int
    loss: float | None
    """The mean loss of the last call to `update`, if it made any."""
    diagnostics: dict[str, float]
    device: str


class Learner:
    """Composes a replay buffer, a reward source, an exploration strategy and an update."""

    def __init__(
        self,
        network: Network,
        params: OffPolicyParams,
        seed: int,
        group: DataParallelGroup,
        rewards: RewardSource | None = None,
        auxiliary_loss: AuxiliaryLoss | None = None,
        demonstrations: DemonstrationReplay | None = None,
    ) -> None:
        self.network, self.params, self.group = network, params, group
        self.rewards, self.demonstrations = rewards or EnvReward(), demonstrations
        images = params.byte_images(network.encoding)
        width, reads_episodes = network.encoding.width, self.rewards.reads_episodes
        self.replay = ReplayBuffer(params, network.device, images, reads_episodes, width)
        self.updater = params.build_update(network, group, auxiliary_loss)
        precompile(network, len(params.hidden))
        self.exploration = params.build_exploration(self.updater, seed)
        self.planning = params.build_planning(self.updater, self.replay, seed)
        # On the CPU whatever the device, so that a checkpoint can move between devices.
        self.generator = torch.Generator().manual_seed(seed)
        self.env_steps = self.updates = 0
        self.updates_due = self.max_abs_return = 0.0
        self.warm_abs_return = self.own_abs_return = 0.0
        """The largest absolute returns that a warm start's model and this run have seen."""
        values_per_transition = network.encoding.features + network.outputs_per_state
        self.max_sampled_at_once = MAX_VALUES_PER_BATCH // values_per_transition

    def warm_start(self, weights: Arrays) -> None:
        """Start from a stored model's weights, return scale and any learnt reward.

        Its policy then acts from the first step, with the final epsilon.
        """
        self.rewards.warm_start(weights)
        if not self.params.warm_starts_agent:
            return
        given, unused = with_current_names(without_reward(weights)), ("ensemble.", CRITIC_PREFIX)
        given = {name: value for name, value in given.items() if not name.startswith(unused)}
        own = ("ensemble.", "risk_level")
        fresh = {k: v for k, v in weights_of(self.network).items() if k.startswith(own)}
        for network in (self.network, self.updater.target):
            load_weights(network, given | fresh)
        self.max_abs_return = self.warm_abs_return = self.network.max_abs_return

    @property
    def is_warm(self) -> bool:
        return self.warm_abs_return > 0

    @property
    def is_trained(self) -> bool:
        return self.is_warm or self.updates > 0

    def store(self, rollout: Rollout) -> None:
        """Add new transitions to the replay buffer, and count the updates that they make due."""
        transitions = rollout.transitions.map(torch.tensor)
        self.network.normalizer.update(transitions.obs)
        self.updater.observe(transitions)
        self.replay.add(stored := self.rewards.observe(transitions, self.updates))
        self.planning.observe(stored)
        self.own_abs_return = max(self.own_abs_return, self.rewards.max_abs_return(rollout))
        self.fit_return_scale(self.own_abs_return)
        steps = len(transitions) // rollout.transitions_per_step
        self.env_steps += steps
        self.exploration.advance(self.env_steps)
        if self.max_abs_return or not self.exploration.needs_reward:
            past_warmup = max(self.env_steps - self.params.warmup_steps, 0)
            self.updates_due += min(steps, past_warmup) / self.params.env_steps_per_update

    @blas_threads()
    @np.errstate(all="ignore")  # A loss that is not finite is reported.
    def update(self, max_updates: float = math.inf) -> LearnerStatus:
        """Make the gradient updates that are due, until the lifetime count is `max_updates`."""
        losses = []
        while (count := self._updates_in_next_batch(max_updates)) > 0:
            if not self.is_trained:
                self._set_return_range()
            losses.append(self._update_on_batch(count))
            self.updates_due -= count
            self.updates += count
            if self.updates % self.params.target_every == 0:
                self.updater.sync_target()
        status = self.status(torch.cat(losses).mean() if losses else None)
        if not math.isfinite(status.loss or 0):
            raise FloatingPointError(
                f"the loss is not finite after {self.updates:,} updates. Lower lr."
            )
        return status

    def _update_on_batch(self, count: int) -> Tensor:
        """Sample `count` minibatches at once, take a gradient step on each, and return the losses.

        All learners of a group sample the same indices and take a shard, so their states agree.
        """
        params, group, generator = self.params, self.group, self.generator
        size = count * math.ceil(params.batch_size / group.size) * group.size
        index, weight = self.replay.sample(size, generator, params.priority_beta(self.env_steps))
        next_updates = range(self.updates, self.updates + count)
        self.rewards.update(self.replay, next_updates, self.env_steps, generator)
        batch = self.replay.n_step_batch(group.shard(index), self.scaled_rewards)
        weight, replayed = group.shard(weight), size // group.size // count
        if self.demonstrations and self.env_steps >= self.demonstrations.start:
            batch, weight = self.demonstrations.extend(
                batch, weight, count, self.scaled_rewards, generator
            )
        self.planning.update(batch.transitions, count, self.env_steps)
        mixed = self.planning.mix(batch, self.scaled_rewards, generator)
        losses = self.updater(mixed, weight, count, self.env_steps, generator)
        losses = losses.view(count, -1)[:, :replayed].ravel()
        self.exploration.update(batch, count)
        if params.prioritised_replay:
            self.replay.set_priorities(index, group.gather(losses))
        return losses

    def _updates_in_next_batch(self, max_updates: float) -> int:
        """Return how many due updates to sample at once: up to the next sync, within memory."""
        until_sync = self.params.target_every - self.updates % self.params.target_every
        in_memory = max(1, self.max_sampled_at_once // self.params.batch_size)
        return int(min(self.updates_due, until_sync, in_memory, max_updates - self.updates))

    @torch.no_grad()
    def scaled_rewards(self, transitions: Transitions[Tensor]) -> Tensor:
        """Return the rewards [B] divided by the return scale, plus any exploration bonus."""
        scaled = self.rewards(transitions) / self.network.return_scale
        return scaled + self.exploration.bonus(transitions)

    def fit_return_scale(self, max_abs_return: float) -> None:
        """Grow the return scale to cover a return, and preserve the predictions, as PopArt does."""
        if max_abs_return <= (previous := self.max_abs_return):
            return
        self.max_abs_return = max_abs_return
        for network in (self.network, self.updater.target):
            if self.is_trained and previous:
                network.rescale(previous / max_abs_return)
            network.return_scale.fill_(max_abs_return / MAX_SCALED_RETURN)
        if self.updates and not previous:
            self._set_return_range()

    def _set_return_range(self) -> None:
        """Tell the return family which range of scaled returns to expect. Only C51 uses it."""
        scale = float(self.network.return_scale)
        low, high = (end / scale for end in self.rewards.return_range(self.replay))
        if low >= high:
            low, high = -MAX_SCALED_RETURN, MAX_SCALED_RETURN
        high += self.exploration.max_bonus_return
        for network in (self.network, self.updater.target):
            network.family.set_range(low, high, scale if self.max_abs_return else None)

    def status(self, loss: Tensor | None = None) -> LearnerStatus:
        """Return the weights and the statistics, which take a round's one transfer to the host."""
        diagnostics = self.updater.diagnostics() | self.exploration.diagnostics
        diagnostics |= self.planning.diagnostics
        losses = {} if loss is None else {"loss": loss}
        weights, statistics, losses_on_host = to_host(
            self.network.state_dict(), diagnostics, losses
        )
        epsilon = self.params.epsilon(math.inf if self.is_warm else self.env_steps)
        return LearnerStatus(
            weights=weights,
            epsilon=epsilon if self.is_trained else 1.0,
            env_steps=self.env_steps,
            updates=self.updates,
            loss=float(losses_on_host["loss"]) if losses else None,
            diagnostics={name: float(x) for name, x in statistics.items() if self.updates},
            device=self.network.device.type,
        )

    def exported(self, weights: Arrays) -> Arrays:
        """Return weights of this learner's network, ready to predict their policy's returns."""
        return self.updater.exported(weights, self.replay, self.rewards)

    def observations(self, max_count: int) -> np.ndarray:
        """Return encoded observations from the replay buffer, evenly spaced and oldest first."""
        index = self.replay.ring.newest_index(len(self.replay))
        return self.replay.get(index[:: math.ceil(len(index) / max_count)]).obs.cpu().numpy()

    def state(self) -> State:
        """Return all that training depends on. The keys are those of the checkpoint format."""
        return {
            "network": weights_of(self.network),
            "target": weights_of(self.updater.target),
            **self.updater.state(),
            "buffer": self.replay.state(),
            "explorer": self.exploration.state(),
            "reward": self.rewards.state(),
            "dyna": self.planning.state(),
            "generator": self.generator.get_state().numpy(),
            "env_steps": self.env_steps,
            "updates": self.updates,
            "updates_owed": self.updates_due,
            "peak": self.max_abs_return,
            "own_peak": self.own_abs_return,
        }

    def restore(self, state: State) -> None:
        self.env_steps, self.updates = state["env_steps"], state["updates"]
        self.updates_due, self.max_abs_return = state["updates_owed"], state["peak"]
        self.own_abs_return = state["own_peak" if "own_peak" in state else "peak"]
        load_weights(self.network, state["network"])
        load_weights(self.updater.target, state["target"])
        self.updater.restore(state)
        self.replay.restore(state["buffer"])
        self.exploration.restore(state["explorer"])
        self.rewards.restore(state.get("reward", {}), self.updates)
        self.planning.restore(state.get("dyna", {}))
        self.generator.set_state(torch.tensor(state["generator"]))


LearnerFactory = Callable[[Network, int, DataParallelGroup], Learner]
"""Builds a learner from its network, seed and group, in that learner's process."""
