"""Encodes observations of any supported space as flat float32 rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from rayirl.errors import InputError
from rayirl.utils.settings import Count, Settings

MAX_FEATURES, MIN_IMAGE_SIZE = 1_000_000, 7
MAX_STATES = 100_000
Bounds = tuple[tuple[tuple[float, ...], tuple[float, ...]], ...]
"""The lows and the highs of each part's entries, or one of each if all entries share them."""
UNBOUNDED = 1e39
"""Stands for infinity in JSON. It becomes that in float32."""


class BadRow(InputError):
    """One observation or action of a batch is invalid. `row` is its index."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Part(Settings):
    """One array inside an observation, found by following `path` through tuples and dicts."""

    path: tuple[int | str, ...]
    shape: tuple[Count, ...]
    sizes: tuple[Count, ...] = ()
    """The number of values of each categorical entry. It is empty for a numeric part."""
    starts: tuple[int, ...] = ()
    """The first value of each categorical entry."""
    brightest: int = 0
    """The space's `high` if the part is a uint8 or bool image, and otherwise 0."""

    @cached_property
    def name(self) -> str:
        """The part as messages name it, such as observation['goal'][0]."""
        return "observation" + "".join(f"[{step!r}]" for step in self.path)

    def pick(self, obs: Any) -> Any:
        """Return this part of one observation."""
        return reduce(getitem, self.path, obs)

    def read(self, observations: Sequence[Any]) -> np.ndarray:
        """Return this part of B observations as [B, entries]. Categories count from 0."""
        try:
            picked = [self.pick(obs) for obs in observations] if self.path else observations
            values = np.asarray(picked, dtype=np.float64)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{self.name} is missing or is not an array of numbers.") from None
        return self.checked(values, self.name)

    def checked(self, values: np.ndarray, name: str) -> np.ndarray:
        """Validate B values of this part, [B, ...], and return them as `read` does.

        Raises BadRow, with `name` in its message, for a wrong shape, a value that is not finite in
        float32, or a category outside the space.
        """
        flat_or_scalar = min(values.ndim - 1, len(self.shape)) <= 1
        fits = flat_or_scalar and values.size == len(values) * math.prod(self.shape)
        if values.shape[1:] != self.shape and not fits:
            raise BadRow(f"{name} has shape {values.shape[1:]}, not {self.shape}.")
        values = values.reshape(len(values), -1)
        if not np.abs(values).max() < 1e38:
            row = (np.abs(values) < 1e38).all(1).argmin()
            finite = np.isfinite(values[row]).all()
            problem = "a number too large for float32" if finite else "NaN or infinity"
            raise BadRow(f"{name} holds {problem}.", int(row))
        if self.sizes:
            values = values - self.starts
            wrong = (values < 0) | (values >= self.sizes) | (values % 1 != 0)
            if wrong.any():
                row, entry = np.argwhere(wrong)[0]
                first = self.starts[entry]
                span = f"its space of {first} to {first + self.sizes[entry] - 1}"
                raise BadRow(f"{name} is {values[row, entry] + first:g}, outside {span}.", int(row))
        return values


class Image(NamedTuple):
    """The layout of an image within an observation."""

    shape: tuple[int, ...]
    """Three axes, with the channels first or last. A stack of such frames has one more, first."""
    brightest: int
    """The space's `high` for a uint8 or bool image, and 0 for any other dtype."""
    start: int = 0
    """Its first column in a row."""

    @classmethod
    def of(cls, part: Part, start: int) -> Self | None:
        """Return the layout of a 3-D or 4-D Box, or of a 2-D Box of bytes, unless it is tiny."""
        shape = (1, *part.shape) if len(part.shape) == 2 and part.brightest else part.shape
        if part.sizes or len(shape) not in (3, 4):
            return None
        image = cls(shape, part.brightest, start)
        return image if min(image.channels_first[1:]) >= MIN_IMAGE_SIZE else None

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def channels_last(self) -> bool:
        return self.shape[-1] <= self.shape[-3]

    @property
    def channels_first(self) -> tuple[int, ...]:
        """The shape as (channels, height, width), where the channels are those of all frames."""
        sides = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return math.prod(self.shape) // math.prod(sides), *sides

    @property
    def frames(self) -> int:
        """The number of frames that a replay buffer splits it into; 0 unless it holds bytes."""
        depth = 1 if self.channels_last and len(self.shape) == 3 else self.shape[0]
        return depth if self.brightest else 0


class Encoding(Settings):
    """The layout of a row: an observation's numeric entries, then its category indices.

    Rows stay compact in a replay buffer; networks expand the categories to one-hot vectors.
    """

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        """Return the encoding of a space. Raises an InputError if it is unsupported or too big."""
        encoding = cls(parts=tuple(sorted(_parts(space, ()), key=lambda part: bool(part.sizes))))
        if not 0 < encoding.features <= MAX_FEATURES:
            raise InputError(
                f"the env's observations have {encoding.features:,} features, and the "
                f"limit is {MAX_FEATURES:,}. Reduce them with a wrapper."
            )
        return encoding

    @cached_property
    def numbers(self) -> int:
        """The number of numeric entries in a row."""
        return sum(math.prod(part.shape) for part in self.parts if not part.sizes)

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """The number of values of each categorical entry."""
        return tuple(size for part in self.parts for size in part.sizes)

    @cached_property
    def images(self) -> dict[tuple[int | str, ...], Image]:
        """The layout of each part that is an image, by its path."""
        starts = accumulate((math.prod(part.shape) for part in self.parts), initial=0)
        found = zip(self.parts, map(Image.of, self.parts, starts), strict=True)
        return {part.path: image for part, image in found if image}

    @cached_property
    def image(self) -> Image | None:
        """The layout of the image, if the observation is nothing but one."""
        return self.images.get(self.parts[0].path) if len(self.parts) == 1 else None

    @cached_property
    def states(self) -> int | None:
        """The number of possible observations, if it is small enough for a table."""
        count = math.prod(self.categories)
        return count if not self.numbers and count <= MAX_STATES else None

    @property
    def width(self) -> int:
        """The length of a row."""
        return self.numbers + len(self.categories)

    @property
    def features(self) -> int:
        """The length of a row once its categories are one-hot."""
        return self.numbers + sum(self.categories)

    def bounds_in(self, space: spaces.Space) -> list[list[list[float]]]:
        """Return the `Bounds` of the parts in `space`. Any but a Box has 0 and 1."""
        bounds = []
        for box in (part.pick(space) for part in self.parts):
            ends = [box.low, box.high] if isinstance(box, spaces.Box) else [0, 1]
            pair = np.array(ends, float).reshape(2, -1).clip(-UNBOUNDED, UNBOUNDED)
            bounds.append((pair if np.ptp(pair, axis=1).any() else pair[:, :1]).tolist())
        return bounds

    def encode(self, observations: Sequence[Any]) -> np.ndarray:
        """Encode B observations as float32 [B, width]."""
        columns = [part.read(observations) for part in self.parts]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def decode(self, rows: np.ndarray) -> list[Any]:
        """Undo `encode`. Numbers become float32, categories integers, and images bytes."""
        columns = []
        for part in self.parts:
            values = rows[:, self.columns_of(part.path)]
            if part.sizes:
                values = values.astype(int) + part.starts
            columns.append(
                (values.astype(np.uint8) if part.brightest else values).reshape(-1, *part.shape)
            )
        return [self.nest(values) for values in zip(*columns, strict=True)]

    def columns_of(self, path: tuple[int | str, ...]) -> slice | None:
        """Return the columns of a row that hold the part at `path`, if there is one."""
        ends = pairwise(accumulate((math.prod(part.shape) for part in self.parts), initial=0))
        found = (
            slice(*pair) for part, pair in zip(self.parts, ends, strict=True) if part.path == path
        )
        return next(found, None)

    def nest(
        self,
        values: Iterable[Any],
        mapping: Callable[[Any], Any] = dict,
        sequence: Callable[[Any], Any] = tuple,
    ) -> Any:
        """Arrange one value for each part as an observation's parts are, in dicts and tuples."""

        def nested(by_path: dict[tuple[int | str, ...], Any]) -> Any:
            if () in by_path:
                return by_path[()]
            keys = sorted({path[0] for path in by_path})
            inner = {k: nested({p[1:]: x for p, x in by_path.items() if p[0] == k}) for k in keys}
            return mapping(inner) if isinstance(keys[0], str) else sequence(inner.values())

        return nested({part.path: x for part, x in zip(self.parts, values, strict=True)})


def _parts(space: spaces.Space, path: tuple[int | str, ...]) -> Iterator[Part]:
    """Yield a Part for each array inside `space`, which lies at `path` in the observation."""
    match space:
        case spaces.Box() | spaces.MultiBinary():
            if math.prod(space.shape):
                is_bytes = space.dtype in (np.uint8, np.bool_) and len(space.shape) > 1
                brightest = int(np.max(getattr(space, "high", 1))) if is_bytes else 0
                yield Part(path=path, shape=space.shape, brightest=brightest)
        case spaces.Discrete():
            yield Part(path=path, shape=(), sizes=(int(space.n),), starts=(int(space.start),))
        case spaces.MultiDiscrete():
            sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            yield Part(path=path, shape=space.shape, sizes=tuple(sizes), starts=tuple(starts))
        case spaces.Tuple():
            for position, inner in enumerate(space.spaces):
                yield from _parts(inner, (*path, position))
        case spaces.Dict():
            for name, inner in space.spaces.items():
                yield from _parts(inner, (*path, name))
        case _:
            raise InputError(
                f"the env's observations hold a {type(space).__name__} space. Use a wrapper to "
                "turn them into Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
            )
