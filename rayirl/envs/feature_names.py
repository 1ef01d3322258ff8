"""Names for the entries of an encoded observation, in the user's words where there are any."""

import math
from collections.abc import Sequence

from rayirl.envs.encoding import Encoding, Part


def feature_names(encoding: Encoding, logged_names: Sequence[str] = ()) -> list[str]:
    """Return a name for each entry of an encoded row, such as `speed` or `arm.joints[2]`.

    The keys of a Dict space name its entries. Other spaces take `logged_names`, the columns of a
    log, if there is one for each entry. A log has the space's order, and a row has categories last.
    """
    in_order = sorted(encoding.parts, key=lambda part: part.path)
    entries = [(part.path, index) for part in in_order for index in range(math.prod(part.shape))]
    has_keys = any(isinstance(step, str) for part in in_order for step in part.path)
    fits = len(logged_names) == len(entries) and not has_keys
    logged = dict(zip(entries, logged_names, strict=True)) if fits else {}
    return [
        logged.get((part.path, index)) or _name(part, index)
        for part in encoding.parts
        for index in range(math.prod(part.shape))
    ]


def _name(part: Part, index: int) -> str:
    """Return the name of one entry of a part, from the part's path."""
    steps = [*part.path, index] if math.prod(part.shape) > 1 else part.path
    path = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in steps)
    return path[1:] if path.startswith(".") else f"observation{path}"
