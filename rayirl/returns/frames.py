"""A column of images that keeps each frame once, as bytes."""

import numpy as np
import torch
from torch import Tensor

from rayirl.storage import State

RECENT = 8_192


class Frames:
    """`obs` and `next_obs` of a ring of transitions, each a stack of `depth` frames.

    Equal frames that come near each other share one bytes object, which Python frees with the last
    transition that holds it. They stay in main memory whatever the device.
    """

    NAMES = ("obs", "next_obs")

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.slots: list[list[bytes]] = []
        self._recent: dict[bytes, bytes] = {}

    def put(self, slots: list[int], obs: Tensor, next_obs: Tensor) -> None:
        pairs = torch.cat([obs, next_obs], 1).byte().cpu().numpy()
        self.slots += [[]] * (max(slots) + 1 - len(self.slots))
        for slot, pair in zip(slots, pairs.reshape(len(pairs), 2 * self.depth, -1), strict=True):
            self.slots[slot] = [self._shared(frame.tobytes()) for frame in pair]

    def get(self, index: Tensor) -> dict[str, Tensor]:
        joined = bytearray().join(frame for slot in index.tolist() for frame in self.slots[slot])
        pairs = torch.frombuffer(joined, dtype=torch.uint8).view(len(index), 2, -1)
        return dict(zip(self.NAMES, pairs.to(index.device).unbind(1), strict=True))

    def state(self) -> State:
        known: dict[bytes, int] = {}
        ids = [[known.setdefault(frame, len(known)) for frame in slot] for slot in self.slots]
        joined = np.frombuffer(b"".join(known), np.uint8)
        return {"ids": np.array(ids, np.int32), "frames": joined.reshape(len(known) or 1, -1)}

    def restore(self, state: State) -> None:
        frames = [frame.tobytes() for frame in state["frames"]]
        self.slots = [[frames[id] for id in slot] for slot in state["ids"].tolist()]

    def _shared(self, frame: bytes) -> bytes:
        shared = self._recent.pop(frame, frame)
        self._recent[shared] = shared
        if len(self._recent) > RECENT:
            del self._recent[next(iter(self._recent))]
        return shared
