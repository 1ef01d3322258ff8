"""The replay buffer, with n-step returns and prioritised sampling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.buffer import RingBuffer
from rayirl.envs.encoding import Image
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.nn import devices

MIN_PRIORITY_LOSS = 1e-4
OTHER_BYTES_PER_ROW = 64
MAX_SHARE_OF_DEVICE = 0.5
"""The ring may take this much of a GPU's free memory. Growing it and training need the rest."""


class Batch(NamedTuple):
    """Sampled transitions, with the terms of their n-step target: reward + discount * Z'."""

    transitions: Transitions[Tensor]
    reward: Tensor
    """[B], the discounted sum of up to n rewards."""
    discount: Tensor
    """[B], gamma^n, or 0 if the episode terminated."""
    next_obs: Tensor
    """The observation after those n steps."""
    next_mask: Tensor | None


class ReplayBuffer:
    """A ring of transitions. Prioritised replay adds a `priority` column; linking, `successor`."""

    def __init__(
        self,
        params: OffPolicyParams,
        device: torch.device,
        images: Sequence[Image] = (),
        links_steps: bool = False,
        width: int = 0,
    ) -> None:
        """Batches are on `device`. So is the ring, unless it has `images` or would not fit there.

        `width` is that of an encoded observation.
        """
        self.params, self.device = params, device
        self.links_steps = links_steps or params.n_step > 1
        size = params.replay_rows * (8 * width + OTHER_BYTES_PER_ROW)
        self.is_too_large = not images and size > MAX_SHARE_OF_DEVICE * devices.free_memory(device)
        home = devices.CPU if images or self.is_too_large else device
        self.ring = RingBuffer(params.buffer_size, home, images)
        self.new_priority = torch.ones((), device=home)
        """The priority of a new transition: the largest in the latest batch."""
        self.last_of_episode: dict[int, int] = {}
        """For each unfinished episode, the serial number of its latest transition."""

    def __len__(self) -> int:
        return len(self.ring)

    def add(self, transitions: Transitions[Tensor]) -> None:
        """Store transitions from the CPU, which must have `episode` and `truncated`."""
        columns, first = transitions.columns(), self.ring.added
        episodes, done = columns.pop("episode"), columns.pop("truncated") | transitions.terminated
        if self.params.prioritised_replay:
            columns["priority"] = self.new_priority.expand(done.shape)
        if self.links_steps:
            columns["successor"] = torch.full(done.shape, -1, device=self.ring.device)
        self.ring.add(columns)
        if self.links_steps:
            self._link_successors(first, episodes.tolist(), done.tolist())

    def get(self, index: Tensor) -> Transitions[Tensor]:
        rows = self.ring.get(index, self.device)
        return Transitions(**{k: v for k, v in rows.items() if k not in ("priority", "successor")})

    def uniform(
        self, count: int, generator: torch.Generator, newest: int = 0
    ) -> Transitions[Tensor]:
        """Sample transitions without regard to priority: among all, or the `newest` ones."""
        return self.get(self.ring.uniform_index(count, generator, newest))

    def sample(self, count: int, generator: torch.Generator, beta: float) -> tuple[Tensor, Tensor]:
        """Return `count` indices, and their importance weights, which have mean 1.

        With priorities, an index has a probability P in proportion to its priority, and a weight in
        proportion to P^-beta.
        """
        if not self.params.prioritised_replay:
            return self.ring.uniform_index(count, generator), torch.ones(count, device=self.device)
        priority = self.ring.columns["priority"][: len(self)]
        index = weighted_index(priority, count, generator)
        weight = priority[index] ** -beta
        return index, (weight / weight.mean()).to(self.device)

    def set_priorities(self, index: Tensor, losses: Tensor) -> None:
        losses = losses.to(self.ring.device).nan_to_num(0, 0)  # The round will end in an error.
        priority = losses.clamp_min(MIN_PRIORITY_LOSS) ** self.params.priority_exponent
        column = self.ring.columns["priority"]
        column.scatter_reduce_(0, index, priority, "amax", include_self=False)
        self.new_priority = priority.max()

    def n_step_batch(
        self, index: Tensor, reward_of: Callable[[Transitions[Tensor]], Tensor]
    ) -> Batch:
        """Follow each transition for n steps, or for as many as its episode has in the buffer."""
        gamma = self.params.gamma
        first = last = self.get(index)
        reward, discount = reward_of(first), gamma * ~first.terminated
        for _ in range(self.params.n_step - 1):
            successor = self.ring.columns["successor"][index]
            index = torch.where(successor >= 0, successor, index)
            continues = (successor >= 0).to(self.device)
            last = self.get(index)
            reward = reward + continues * discount * reward_of(last)
            discount = torch.where(continues, discount * (gamma * ~last.terminated), discount)
        return Batch(first, reward, discount, last.next_obs, last.next_mask)

    def _link_successors(self, first: int, episodes: list[int], done: list[bool]) -> None:
        """Point each transition at the next one of its episode.

        A successor is newer, so the ring never overwrites it before its predecessor.
        """
        links, ring = [], self.ring
        for number, (episode, is_done) in enumerate(zip(episodes, done, strict=True), first):
            if (previous := self.last_of_episode.pop(episode, -1)) >= ring.added - len(ring):
                links.append((previous % ring.capacity, number % ring.capacity))
            if not is_done:
                self.last_of_episode[episode] = number
        if links:
            index, successor = torch.tensor(links, device=ring.device).T
            ring.columns["successor"][index] = successor

    def state(self) -> State:
        unfinished = list(self.last_of_episode.items())
        return self.ring.state() | {"tails": unfinished, "top": float(self.new_priority)}

    def restore(self, state: State) -> None:
        self.ring.restore(state)
        self.last_of_episode = dict(state["tails"])
        self.new_priority.fill_(state["top"])
        if "discount" in self.ring.columns:  # Older checkpoints mark a terminal step by discount 0.
            self.ring.columns["terminated"] = self.ring.columns.pop("discount") == 0


class DemonstrationReplay(NamedTuple):
    """Adds demonstrated transitions to every minibatch, so that values are learnt along them."""

    steps: Transitions[Tensor]
    per_minibatch: int
    gamma: float
    start: float = 0
    """The env step from which it applies."""

    def extend(
        self,
        batch: Batch,
        weight: Tensor,
        count: int,
        reward_of: Callable[[Transitions[Tensor]], Tensor],
        generator: torch.Generator,
    ) -> tuple[Batch, Tensor]:
        """Return `count` minibatches and their weights, each followed by one-step transitions."""
        steps = uniform_sample(self.steps, count * self.per_minibatch, generator)

        def join(pair: Sequence[Tensor]) -> Tensor:
            return torch.cat([each.unflatten(0, (count, -1)) for each in pair], 1).flatten(0, 1)

        extended = Batch(
            Transitions.join([batch.transitions, steps], join),
            join([batch.reward, reward_of(steps)]),
            join([batch.discount, self.gamma * ~steps.terminated]),
            join([batch.next_obs, steps.next_obs]),
            next_mask=None,
        )
        return extended, join([weight, weight.new_ones(len(steps))])


def weighted_index(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Sample `count` indices, each with a probability in proportion to its weight."""
    # In integers, since the order in which a GPU adds would change a sum of floats.
    cumulative = (weights * (2**30 / weights.max())).long().cumsum(0)
    sample = partial(torch.rand, dtype=torch.float64)
    points = devices.draw(sample, count, generator=generator, device=weights.device)
    return torch.searchsorted(cumulative, (points * cumulative[-1]).long(), right=True)


def uniform_index(steps: Transitions[Tensor], count: int, generator: torch.Generator) -> Tensor:
    """Sample `count` indices of `steps`, on their device."""
    device = steps.obs.device
    return devices.draw(torch.randint, len(steps), (count,), generator=generator, device=device)


def uniform_sample(
    steps: Transitions[Tensor], count: int, generator: torch.Generator
) -> Transitions[Tensor]:
    return rows_at(steps, uniform_index(steps, count, generator))


def rows_at(steps: Transitions[Tensor], index: Tensor) -> Transitions[Tensor]:
    """Return steps[index], several times faster."""
    return steps.map(lambda column: column.index_select(0, index))
