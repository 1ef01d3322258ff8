"""A ring buffer that keeps each column in one tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayirl.agents.frames import ImageStore
from rayirl.envs.encoding import Image
from rayirl.io.storage import State
from rayirl.nn.devices import draw

Columns = dict[str, Tensor]


class RingBuffer:
    """Holds the newest `capacity` rows. It grows as it fills, so unused capacity costs nothing."""

    def __init__(self, capacity: int, device: torch.device, images: Sequence[Image] = ()) -> None:
        """`device` holds the columns and takes the indices. `images` of bytes are stored apart."""
        self.frames = ImageStore(images) if images else None
        self.capacity, self.device = capacity, device
        self.columns: Columns = {}
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Columns) -> None:
        count = len(next(iter(rows.values())))
        slots = torch.arange(self.added, self.added + count, device=self.device) % self.capacity
        self.added += count
        if self.frames:
            rows = self.frames.put(slots.tolist(), rows)
        for name, given in rows.items():
            values = given.to(self.device)
            column = self.columns.get(name, values[:0])
            if len(column) < len(self):
                grown = values.new_empty(min(2 * len(self), self.capacity), *values.shape[1:])
                grown[: len(column)] = column
                column = self.columns[name] = grown
            column[slots[-self.capacity :]] = values[-self.capacity :]

    def get(self, index: Tensor, device: torch.device | None = None) -> Columns:
        """Return the rows at `index`, on `device` or else on the buffer's own."""
        device = device or self.device
        rows = {name: x.index_select(0, index).to(device) for name, x in self.columns.items()}
        return self.frames.get(index, rows, device) if self.frames else rows

    def uniform_index(self, count: int, generator: torch.Generator, newest: int = 0) -> Tensor:
        """Sample `count` indices uniformly: of all rows, or of the `newest` ones."""
        among = min(len(self), newest or self.capacity)
        index = draw(torch.randint, among, (count,), generator=generator, device=self.device)
        return (self.added - 1 - index) % self.capacity if among < len(self) else index

    def newest_index(self, count: int) -> Tensor:
        """Return the indices of the newest `count` rows, oldest first."""
        return torch.arange(self.added - count, self.added, device=self.device) % self.capacity

    def state(self) -> State:
        columns = {
            name: column[: len(self)].to("cpu", copy=True).numpy()
            for name, column in self.columns.items()
        }
        frames = self.frames and self.frames.state()
        return {"added": self.added, "columns": columns, "frames": frames}

    def restore(self, state: State) -> None:
        self.columns = {
            name: torch.tensor(column[-self.capacity :], device=self.device)
            for name, column in state["columns"].items()
        }
        if self.frames:
            self.frames.restore(state["frames"])
        stored = len(next(iter(self.columns.values()), ()))
        self.added = state["added"] if stored == self.capacity else stored
