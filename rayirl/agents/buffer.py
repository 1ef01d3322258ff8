"""A replay buffer that keeps each column in one tensor."""

import torch
from torch import Tensor

from rayirl.agents.frames import Frames
from rayirl.io.storage import State

Batch = dict[str, Tensor]


class ReplayBuffer:
    """A ring of transitions. It grows as it fills, so a large capacity costs nothing until used."""

    def __init__(self, capacity: int, device: torch.device, frames: int = 0) -> None:
        """`frames` says of how many each observation consists, if it is an image of bytes."""
        self.frames = Frames(frames) if frames else None
        self.capacity, self.device = capacity, device
        self.columns: Batch = {}
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, batch: Batch) -> None:
        count = len(next(iter(batch.values())))
        slots = torch.arange(self.added, self.added + count, device=self.device) % self.capacity
        self.added += count
        if self.frames:
            batch = dict(batch)
            self.frames.put(slots.tolist(), *map(batch.pop, Frames.NAMES))
        for name, values in batch.items():
            column = self.columns.get(name, values[:0])
            if len(column) < len(self):
                grown = values.new_empty(min(2 * len(self), self.capacity), *values.shape[1:])
                grown[: len(column)] = column
                column = self.columns[name] = grown
            column[slots[-self.capacity :]] = values[-self.capacity :]

    def sample(self, count: int, generator: torch.Generator, newest: int | None = None) -> Batch:
        """`count` uniform draws, with each one's `index` in the ring and its loss `weight`."""
        among = min(len(self), newest or self.capacity)
        index = torch.randint(among, (count,), generator=generator).to(self.device)
        if among < len(self):
            index = (self.added - 1 - index) % self.capacity
        return self.rows(index) | {"weight": torch.ones(count, device=self.device)}

    def rows(self, index: Tensor) -> Batch:
        batch = {name: column.index_select(0, index) for name, column in self.columns.items()}
        return batch | (self.frames.get(index) if self.frames else {}) | {"index": index}

    def state(self) -> State:
        columns = {
            name: column[: len(self)].to("cpu", copy=True).numpy()
            for name, column in self.columns.items()
        }
        return {
            "added": self.added,
            "columns": columns,
            "frames": self.frames and self.frames.state(),
        }

    def restore(self, state: State) -> None:
        self.columns = {
            name: torch.tensor(column[-self.capacity :], device=self.device)
            for name, column in state["columns"].items()
        }
        if self.frames:
            self.frames.restore(state["frames"])
        stored = len(next(iter(self.columns.values()), ()))
        self.added = state["added"] if stored == self.capacity else stored
