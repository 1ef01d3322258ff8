"""The agent's replay buffer: episodes are linked for n-step returns, and draws have priorities."""

from collections.abc import Callable

import torch
from torch import Tensor

from rayirl.agents.buffer import Batch, ReplayBuffer
from rayirl.agents.params import QParams
from rayirl.io.storage import State

MIN_LOSS = 1e-4


class Replay(ReplayBuffer):
    def __init__(self, params: QParams, device: torch.device, frames: int) -> None:
        super().__init__(params.buffer_size, device, frames)
        self.n_step, self.prioritised = params.n_step, bool(params.prioritised_replay)
        self.exponent, self.top_priority = params.priority_exponent, 1.0
        self.tails: dict[int, int] = {}
        """For each unfinished episode, the number of its last transition."""

    def add(self, batch: Batch) -> None:
        """`batch` also says of each step which `episode` it is in, and whether it `ends` it."""
        batch, first = dict(batch), self.added
        episodes, ends = batch.pop("episode"), batch.pop("ends")
        if self.prioritised:
            batch["priority"] = torch.full_like(batch["discount"], self.top_priority)
        if self.n_step > 1:
            batch["successor"] = torch.full_like(batch["action"], -1)
        super().add(batch)
        if self.n_step > 1:
            self._link(first, episodes.tolist(), ends.tolist())

    def draw(self, count: int, generator: torch.Generator, correction: float) -> Batch:
        """With chances P in proportion to priority, and weights (N P)^-correction of mean 1."""
        if not self.prioritised:
            return self.sample(count, generator)
        running = self.columns["priority"][: len(self)].double().cumsum(0)
        points = torch.rand(count, generator=generator, dtype=torch.float64).to(self.device)
        batch = self.rows(torch.searchsorted(running, points * running[-1]))
        weight = batch["priority"] ** -correction
        return batch | {"weight": weight / weight.mean()}

    def prioritise(self, index: Tensor, losses: Tensor) -> None:
        priorities = losses.clamp_min(MIN_LOSS) ** self.exponent
        self.columns["priority"].scatter_reduce_(0, index, priorities, "amax", include_self=False)
        self.top_priority = float(priorities.max())

    def look_ahead(self, batch: Batch, reward_of: Callable[[Batch], Tensor]) -> Batch:
        """`reward`, `discount` and `next_obs` over n steps, or as many as the episode has."""
        reward, discount, last = reward_of(batch), batch["discount"], batch
        for _ in range(self.n_step - 1):
            goes_on = last["successor"] >= 0
            last = self.rows(torch.where(goes_on, last["successor"], last["index"]))
            reward = reward + goes_on * discount * reward_of(last)
            discount = torch.where(goes_on, discount * last["discount"], discount)
        return {"reward": reward, "discount": discount, "next_obs": last["next_obs"]}

    def _link(self, first: int, episodes: list[int], ends: list[bool]) -> None:
        """A successor is newer, so the ring never overwrites it before what points to it."""
        links = []
        for number, (episode, ended) in enumerate(zip(episodes, ends, strict=True), first):
            if (before := self.tails.pop(episode, -1)) >= self.added - len(self):
                links.append((before % self.capacity, number % self.capacity))
            if not ended:
                self.tails[episode] = number
        if links:
            earlier, later = torch.tensor(links, device=self.device).T
            self.columns["successor"][earlier] = later

    def state(self) -> State:
        return super().state() | {"tails": list(self.tails.items()), "top": self.top_priority}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.tails, self.top_priority = dict(state["tails"]), state["top"]
