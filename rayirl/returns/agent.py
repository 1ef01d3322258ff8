"""Distributional Q-learning from a stream of transitions: the one update that all heads share."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Protocol

import torch
from torch import Tensor

from rayirl.adam import Adam
from rayirl.returns.buffer import Batch, ReplayBuffer
from rayirl.returns.network import QNetwork, load_weights, weights_of
from rayirl.returns.params import QParams
from rayirl.storage import Arrays, State

PEAK_IN_UNITS = 5
MAX_VALUES_AT_ONCE = 2**22


class Team(Protocol):
    """Agents in several processes that see the same transitions and share each update."""

    rank: int
    size: int

    def average(self, gradients: Sequence[Tensor]) -> None: ...


class Agent:
    def __init__(
        self, network: QNetwork, params: QParams, seed: int, team: Team | None = None
    ) -> None:
        self.network, self.params, self.team = network, params, team
        self.device = network.unit.device
        self.target = deepcopy(network).requires_grad_(False)
        self.optimizer = Adam(network.parameters())
        self.buffer = ReplayBuffer(params.buffer_size, self.device)
        # On the CPU whatever the device, so that a checkpoint can move between devices.
        self.generator = torch.Generator().manual_seed(seed)
        self.env_steps, self.updates = 0, 0
        self.updates_owed, self.peak = 0.0, 0.0

    @property
    def ready(self) -> bool:
        """Whether it learns yet. Before the first reward there is no unit, and nothing to learn."""
        return self.env_steps > self.params.warmup_steps and self.peak > 0

    @property
    def epsilon(self) -> float:
        return self.params.epsilon(self.env_steps) if self.updates else 1.0

    def learn(self, fresh: Arrays) -> float | None:
        """Take in a `Collector`'s columns, make the updates now due, return their mean loss."""
        batch = {name: torch.tensor(column, device=self.device) for name, column in fresh.items()}
        self._take_in(batch)
        losses = []
        while count := self._updates_at_once():
            losses.append(self.update(self._sample(count), count))
            self.updates_owed -= count
            self.updates += count
            if self.updates % self.params.target_every == 0:
                self._copy_to_target()
        if not losses:
            return None
        loss = torch.cat(losses).mean()
        if not loss.isfinite():
            raise FloatingPointError(
                f"the loss is not finite after {self.updates:,} updates. Lower lr."
            )
        return float(loss)

    def _take_in(self, batch: Batch) -> None:
        self._fit_unit(float(batch.pop("running_return").abs().max()))
        self._remember(batch)

    def _remember(self, batch: Batch) -> None:
        self.network.inputs.observe(batch["obs"])
        self.buffer.add(batch)
        self.env_steps += len(batch["obs"])
        if self.ready:
            steps = min(len(batch["obs"]), self.env_steps - self.params.warmup_steps)
            self.updates_owed += steps / self.params.steps_per_update

    def update(self, batch: Batch, count: int) -> Tensor:
        """One gradient step on each of `count` equal parts of `batch`. Returns per-sample losses.

        The target network is the same for all of them, so it runs once, on the whole batch.
        """
        columns = (*self._prepare(batch), batch["weight"] * (count / len(batch["weight"])))
        losses = []
        for *prepared, weight in zip(*(column.chunk(count) for column in columns), strict=True):
            loss = self._losses(*prepared)
            self._step(torch.autograd.grad(loss, self.optimizer.parameters, weight))
            losses.append(loss.detach())
        return torch.cat(losses)

    def losses(self, batch: Batch) -> Tensor:
        """Per-sample losses [B], with no update."""
        return self._losses(*self._prepare(batch))

    @torch.no_grad()
    def _prepare(self, batch: Batch) -> tuple[Tensor, ...]:
        """All that does not depend on the weights being trained: features, actions and targets."""
        network, head = self.network, self.network.head
        later = self.target(network.inputs(batch["next_obs"]))
        later = later[torch.arange(len(later)), head.values(later).argmax(-1)]
        reward = batch["reward"] / float(network.unit)
        targets = head.targets(later, reward, batch["discount"], self.generator)
        taken = batch["action"][:, None, None].expand(-1, 1, later.shape[-1])
        return network.inputs(batch["obs"]), taken, targets

    def _losses(self, features: Tensor, taken: Tensor, targets: Tensor) -> Tensor:
        return self.network.head.loss(self.network(features).gather(1, taken).squeeze(1), targets)

    def _step(self, gradients: Sequence[Tensor]) -> None:
        if self.team:
            self.team.average(gradients)
        if limit := self.params.grad_clip:
            shrink = (limit / torch.nn.utils.get_total_norm(gradients)).clamp_max(1)
            gradients = [gradient * shrink for gradient in gradients]
        self.optimizer.step(gradients, self.params.learning_rate(self.env_steps))

    @torch.no_grad()
    def _copy_to_target(self) -> None:
        for copy, source in zip(self.target.parameters(), self.optimizer.parameters, strict=True):
            copy.copy_(source)

    def _updates_at_once(self) -> int:
        until_copy = self.params.target_every - self.updates % self.params.target_every
        inputs, (actions, outputs) = self.network.inputs, self.network.head.shape
        per_update = self.params.batch_size * (inputs.numbers + inputs.one_hot + actions * outputs)
        return min(int(self.updates_owed), until_copy, max(1, MAX_VALUES_AT_ONCE // per_update))

    def _sample(self, count: int) -> Batch:
        """Every member of a team draws the same rows and keeps its share, so their states agree."""
        rank, size = (self.team.rank, self.team.size) if self.team else (0, 1)
        share = -(-self.params.batch_size // size)
        batch = self.buffer.sample(count * share * size, self.generator)
        return {name: column[rank::size] for name, column in batch.items()}

    def _fit_unit(self, peak: float) -> None:
        """Keep the largest return seen at PEAK_IN_UNITS, without changing any prediction."""
        if peak <= self.peak:
            return
        for network in (self.network, self.target):
            if self.updates:
                network.head.rescale(self.peak / peak)
            network.unit.fill_(peak / PEAK_IN_UNITS)
        self.peak = peak

    def state(self) -> State:
        return {
            "network": weights_of(self.network),
            "target": weights_of(self.target),
            "optimizer": self.optimizer.state(),
            "buffer": self.buffer.state(),
            "generator": self.generator.get_state().numpy(),
            **{name: getattr(self, name) for name in _COUNTERS},
        }

    def restore(self, state: State) -> None:
        load_weights(self.network, state["network"])
        load_weights(self.target, state["target"])
        self.optimizer.restore(state["optimizer"])
        self.buffer.restore(state["buffer"])
        self.generator.set_state(torch.tensor(state["generator"]))
        for name in _COUNTERS:
            setattr(self, name, state[name])


_COUNTERS = ("env_steps", "updates", "updates_owed", "peak")
