"""Distributional Q-learning from a stream of transitions: the one update that all heads share."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from rayirl.agents import backprop
from rayirl.agents.buffer import Batch
from rayirl.agents.exploration import Explorer
from rayirl.agents.network import QNetwork
from rayirl.agents.outliers import outlier_notes, outlier_sides
from rayirl.agents.params import QParams
from rayirl.agents.replay import Replay
from rayirl.io.storage import Arrays, State
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, weights_of
from rayirl.returns.families.base import MAX_SCALED_RETURN

MAX_VALUES_AT_ONCE = 2**22
CHECKED_TRANSITIONS, CHECKED_BATCHES = 30_000, 8


class Team(Protocol):
    """Agents in several processes that see the same transitions and share each update."""

    rank: int
    size: int

    def average(self, gradients: Sequence[Tensor]) -> None: ...


class Agent:
    """`rewards.imitator.Imitator` overrides what it takes in, what steps earn, and its losses."""

    def __init__(
        self, network: QNetwork, params: QParams, seed: int, team: Team | None = None
    ) -> None:
        self.network, self.params, self.team = network, params, team
        self.device, self.is_plain = network.unit.device, backprop.is_plain(network)
        self.target = deepcopy(network).requires_grad_(False)
        self.optimizer = Adam(network.own_parameters())
        image = network.encoding.image
        self.buffer = Replay(params, self.device, image.frames if image else 0)
        self.explorer = Explorer(network, params, seed)
        # On the CPU whatever the device, so that a checkpoint can move between devices.
        self.generator = torch.Generator().manual_seed(seed)
        self.env_steps, self.updates = 0, 0
        self.updates_owed, self.peak = 0.0, 0.0

    @property
    def ready(self) -> bool:
        """Whether it learns yet. Before the first reward only exploration gains from it."""
        has_a_use = self.peak > 0 or self.params.exploration != "epsilon"
        return self.env_steps > self.params.warmup_steps and has_a_use

    @property
    def epsilon(self) -> float:
        return self.params.epsilon(self.env_steps) if self.updates else 1.0

    def learn(self, fresh: Arrays) -> float | None:
        """Take in a `Collector`'s columns, make the updates now due, return their mean loss."""
        batch = {name: torch.tensor(column, device=self.device) for name, column in fresh.items()}
        self._take_in(batch)
        self.explorer.schedule(self.env_steps)
        losses = []
        while count := self._updates_at_once():
            if not self.updates:
                self._prepare_heads()
            batch, index = self._sample(count)
            losses.append(self.update(batch, count))
            self.explorer.learn(batch, count, partial(self._later, batch), self._average)
            if self.buffer.prioritised:
                self.buffer.prioritise(index, self._of_the_team(losses[-1]))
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

    def diagnostics(self) -> dict[str, float]:
        return self.target.head.diagnostics() | self.explorer.diagnostics if self.updates else {}

    def notes(self) -> list[str]:
        if not self.updates:
            return []
        if not self.peak:
            return ["No reward but 0 was seen, so the returns mean nothing. Raise the stop."]
        with torch.no_grad():
            batch = self.buffer.sample(1_024, torch.Generator().manual_seed(0))
            sizes = self._earned(batch).abs() / float(self.network.unit)
        usual = float(sizes[sizes > 0].median()) if sizes.any() else math.inf
        return self.target.head.notes(usual) + self._outlier_notes() + self.explorer.notes()

    @torch.no_grad()
    def _outlier_notes(self) -> list[str]:
        """Check the predictions on the newest transitions, which outnumber an evaluation's."""
        network, head, buffer = self.network, self.network.head, self.buffer
        if not head.has_spread:
            return []
        at_once = max(1, MAX_VALUES_AT_ONCE // self._values_per_row)
        count = min(len(buffer), CHECKED_TRANSITIONS, CHECKED_BATCHES * at_once)
        newest = torch.arange(buffer.added - count, buffer.added, device=self.device)
        sides = []
        for index in (newest % buffer.capacity).split(at_once):
            later, ahead = self._later(batch := buffer.rows(index))
            now = network(network.inputs(batch["obs"]))[torch.arange(len(index)), batch["action"]]
            both = head.distribution(now), head.distribution(later)
            sides.append(outlier_sides(*both, ahead["reward"], ahead["discount"]))
        return outlier_notes(torch.cat(sides), head.remedies)

    def _take_in(self, batch: Batch) -> None:
        peak = float(batch.pop("running_return").abs().max())
        self._remember(batch, peak)

    def _remember(self, batch: Batch, peak: float = 0.0) -> None:
        self.network.inputs.observe(batch["obs"])
        self.buffer.add(batch)
        self._fit_unit(peak)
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
            loss, gradients = self._gradients(prepared, weight)
            self._step(gradients)
            losses.append(loss)
        return torch.cat(losses)

    @torch.no_grad()
    def _prepare(self, batch: Batch) -> tuple[Tensor, ...]:
        """All that does not depend on the weights being trained: features, actions and targets."""
        later, ahead = self._later(batch)
        targets = self.target.head.targets(
            later, ahead["reward"], ahead["discount"], self.generator
        )
        taken = batch["action"][:, None, None].expand(-1, 1, later.shape[-1])
        return self.network.inputs(batch["obs"]), taken, targets

    def _later(self, batch: Batch) -> tuple[Tensor, Batch]:
        """The target's outputs [B, P] for the best action n steps on, and the way there."""
        ahead = self.buffer.look_ahead(batch, self._rewards)
        later = self.target(features := self.network.inputs(ahead["next_obs"]))
        double = self.params.double_q
        scores = (
            self.network.scores(self.network(features)) if double else self.target.scores(later)
        )
        return later[torch.arange(len(later)), scores.argmax(-1)], ahead

    def _rewards(self, batch: Batch) -> Tensor:
        """[B], in units."""
        return self._earned(batch) / float(self.network.unit) + self.explorer.bonus(batch)

    def _earned(self, batch: Batch) -> Tensor:
        return batch["reward"]

    def _losses(self, features: Tensor, taken: Tensor, targets: Tensor) -> Tensor:
        return self.network.head.loss(self.network(features).gather(1, taken).squeeze(1), targets)

    def _gradients(self, prepared: list[Tensor], weight: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        features, taken, targets, *for_other_losses = prepared
        if self.is_plain and not for_other_losses:
            return backprop.gradients(self.network, features, taken, targets, weight)
        losses = self._losses(*prepared)
        return losses.detach(), torch.autograd.grad(losses, self.optimizer.parameters, weight)

    def _step(self, gradients: Sequence[Tensor]) -> None:
        self._average(gradients)
        if limit := self.params.grad_clip:
            shrink = (limit / torch.nn.utils.get_total_norm(gradients)).clamp_max(1)
            gradients = [gradient * shrink for gradient in gradients]
        self.optimizer.step(gradients, self.params.learning_rate(self.env_steps))

    def _average(self, tensors: Sequence[Tensor]) -> None:
        if self.team:
            self.team.average(tensors)

    def _of_the_team(self, own: Tensor) -> Tensor:
        """Every member's values, in the order of the rows that they shared out."""
        if not self.team:
            return own
        everyones = own.new_zeros(len(own), self.team.size)
        everyones[:, self.team.rank] = own * self.team.size
        self.team.average([everyones])
        return everyones.ravel()

    @torch.no_grad()
    def _copy_to_target(self) -> None:
        for copy, source in zip(
            self.target.own_parameters(), self.optimizer.parameters, strict=True
        ):
            copy.copy_(source)

    @property
    def _values_per_row(self) -> int:
        return self.network.encoding.features + math.prod(self.network.head.shape)

    def _updates_at_once(self) -> int:
        until_copy = self.params.target_every - self.updates % self.params.target_every
        per_update = self.params.batch_size * self._values_per_row
        return min(int(self.updates_owed), until_copy, max(1, MAX_VALUES_AT_ONCE // per_update))

    def _sample(self, count: int) -> tuple[Batch, Tensor]:
        """Every member of a team draws the same rows and keeps its share, so their states agree.

        Also returns the index of all those rows.
        """
        rank, size = (self.team.rank, self.team.size) if self.team else (0, 1)
        share = -(-self.params.batch_size // size)
        correction = self.params.priority_correction(self.env_steps)
        batch = self.buffer.draw(count * share * size, self.generator, correction)
        return {name: column[rank::size] for name, column in batch.items()}, batch["index"]

    def _fit_unit(self, peak: float) -> None:
        """Keep the largest return seen at MAX_SCALED_RETURN, without changing any prediction."""
        if peak <= self.peak:
            return
        for network in (self.network, self.target):
            if self.updates and self.peak:
                network.head.rescale(self.peak / peak)
                if network.doubt:
                    network.doubt.rescale(self.peak / peak)
            network.unit.fill_(peak / MAX_SCALED_RETURN)
        first, self.peak = not self.peak, peak
        if first and self.updates:
            self._prepare_heads()

    def _prepare_heads(self) -> None:
        unit = float(self.network.unit)
        low, high = (end / unit for end in self._range_of_returns())
        low, high = (low, high) if low < high else (-MAX_SCALED_RETURN, MAX_SCALED_RETURN)
        high += self.explorer.largest_return
        for network in (self.network, self.target):
            network.head.prepare(low, high, unit if self.peak else None)

    def _range_of_returns(self) -> tuple[float, float]:
        """The worst and best of repeating one step that goes on, and taking one that ends."""
        reward, discount = (
            self.buffer.columns[x][: len(self.buffer)] for x in ("reward", "discount")
        )
        repeated, last = (
            reward * (discount > 0) / max(1 - self.params.gamma, 1e-3),
            reward * (discount == 0),
        )
        low = min(float(repeated.min()), 0) + min(float(last.min()), 0)
        return low, max(float(repeated.max()), 0) + max(float(last.max()), 0)

    def state(self) -> State:
        return {
            "network": weights_of(self.network),
            "target": weights_of(self.target),
            "optimizer": self.optimizer.state(),
            "buffer": self.buffer.state(),
            "explorer": self.explorer.state(),
            "head": self.target.head.diagnostics(),
            "generator": self.generator.get_state().numpy(),
            **{name: getattr(self, name) for name in _COUNTERS},
        }

    def restore(self, state: State) -> None:
        load_weights(self.network, state["network"])
        load_weights(self.target, state["target"])
        self.optimizer.restore(state["optimizer"])
        self.buffer.restore(state["buffer"])
        self.explorer.restore(state["explorer"])
        self.target.head.restore_diagnostics(state.get("head", {}))
        self.generator.set_state(torch.tensor(state["generator"]))
        for name in _COUNTERS:
            setattr(self, name, state[name])


_COUNTERS = ("env_steps", "updates", "updates_owed", "peak")
