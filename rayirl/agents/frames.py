"""Image storage for the replay buffer, which keeps each frame once, as bytes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rayirl.envs.encoding import Image
from rayirl.io.storage import State
from rayirl.nn.devices import CPU

RECENT = 8_192
"""The number of recent frames among which a duplicate is found."""


class ImageStore:
    """Takes the images of bytes out of transitions' observations, and puts them back."""

    def __init__(self, images: Sequence[Image]) -> None:
        self.images, self.stores = images, [FrameStore(image.frames) for image in images]

    def put(self, slots: list[int], rows: dict[str, Tensor]) -> dict[str, Tensor]:
        """Store the images of `rows`, and return the rest, with no observation if none is left."""
        rest = dict(rows)
        pair = list(map(rest.pop, FrameStore.NAMES))
        for image, store in zip(self.images, self.stores, strict=True):
            store.put(slots, *(obs[:, image.columns] for obs in pair))
        others = np.delete(np.arange(pair[0].shape[1]), np.r_[*(x.columns for x in self.images)])
        if len(others) or len(self.images) > 1:
            rest |= {name: rows[name][:, others] for name in FrameStore.NAMES}
        return rest

    def get(
        self, index: Tensor, rest: dict[str, Tensor], device: torch.device
    ) -> dict[str, Tensor]:
        """Return whole rows, from the `rest` of them on `device`. The pixels go there as bytes."""
        rows = dict(rest)
        for image, store in zip(self.images, self.stores, strict=True):
            for name, pixels in store.get(index, device).items():
                if name in rows:
                    before, after = rows[name].tensor_split([image.start], 1)
                    pixels = torch.cat([before, pixels, after], 1)
                rows[name] = pixels
        return rows

    def state(self) -> State:
        first, *others = (store.state() for store in self.stores)
        return first | {"others": others}

    def restore(self, state: State) -> None:
        for store, saved in zip(self.stores, [state, *state.get("others", ())], strict=True):
            store.restore(saved)


class FrameStore:
    """`obs` and `next_obs` of a ring of transitions, each a stack of `depth` frames.

    Equal frames that come near each other share one bytes object, which Python frees with the last
    transition that holds it. They stay in main memory whatever the device. A frame that bytes
    cannot hold, whatever its space says, is kept as float32.
    """

    NAMES = ("obs", "next_obs")

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.slots: list[list[bytes]] = []
        self.pixels = 0
        """The number of pixels in one frame. A frame of floats has four times as many bytes."""
        self._recent: dict[bytes, bytes] = {}

    def put(self, slots: list[int], obs: Tensor, next_obs: Tensor) -> None:
        pairs = torch.cat([obs, next_obs], 1).numpy().reshape(len(slots), 2 * self.depth, -1)
        self.pixels = pairs.shape[-1]
        self.slots += [[]] * (max(slots) + 1 - len(self.slots))
        for slot, pair in zip(slots, pairs, strict=True):
            self.slots[slot] = list(map(self._deduplicated, _packed(pair)))

    def get(self, index: Tensor, device: torch.device = CPU) -> dict[str, Tensor]:
        frames = [frame for slot in index.tolist() for frame in self.slots[slot]]
        pairs = torch.from_numpy(self._unpacked(frames)).view(len(index), 2, -1)
        return dict(zip(self.NAMES, pairs.to(device).unbind(1), strict=True))

    def state(self) -> State:
        known: dict[bytes, int] = {}
        ids = [[known.setdefault(frame, len(known)) for frame in slot] for slot in self.slots]
        frames = self._unpacked(list(known)).reshape(len(known) or 1, -1)
        return {"ids": np.array(ids, np.int32), "frames": frames}

    def restore(self, state: State) -> None:
        frames, self.pixels = _packed(state["frames"]), state["frames"].shape[1]
        self.slots = [[frames[id] for id in slot] for slot in state["ids"].tolist()]

    def _unpacked(self, frames: list[bytes]) -> np.ndarray:
        """Concatenate the frames: as bytes if they all are, or else as float32."""
        joined = bytearray().join(frames)
        if len(joined) == len(frames) * self.pixels:
            return np.frombuffer(joined, np.uint8)
        dtypes = {self.pixels: np.uint8, 4 * self.pixels: np.float32}
        arrays = [np.frombuffer(frame, dtypes[len(frame)]) for frame in frames]
        return np.concatenate(arrays, dtype=np.float32)

    def _deduplicated(self, frame: bytes) -> bytes:
        shared = self._recent.pop(frame, frame)
        self._recent[shared] = shared
        if len(self._recent) > RECENT:
            del self._recent[next(iter(self._recent))]
        return shared


def _packed(frames: np.ndarray) -> list[bytes]:
    """Pack each of [N, pixels] frames: as bytes where that is exact, or else as float32."""
    if frames.dtype == np.uint8:
        return [frame.tobytes() for frame in frames]
    with np.errstate(invalid="ignore"):
        narrow = frames.astype(np.uint8)
    exact = (narrow == frames).all(1)
    return [(narrow if fits else frames)[row].tobytes() for row, fits in enumerate(exact)]
