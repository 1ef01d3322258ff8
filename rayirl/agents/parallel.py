"""Data parallelism: learners that hold the same replay buffer and share each update."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed


class DataParallelGroup:
    """The learners of one trial: those of torch's default process group, or this one alone."""

    def __init__(self, size: int = 1) -> None:
        self.size = size
        self.rank = distributed.get_rank() if size > 1 else 0

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, by its mean over the learners."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.ravel() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor) / self.size)

    def shard(self, values: Tensor) -> Tensor:
        """Return this learner's part of values that all learners hold."""
        return values[self.rank :: self.size].contiguous()

    def gather(self, shard: Tensor) -> Tensor:
        """Return every learner's values, in the order from before `shard`."""
        gathered = shard.new_zeros(len(shard), self.size)
        gathered[:, self.rank] = shard * self.size
        self.average([gathered])
        return gathered.ravel()
