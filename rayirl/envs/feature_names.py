"""Names for the entries of an encoded observation, in the user's words where there are any."""

import math
import re
from collections.abc import Sequence

import numpy as np

from rayirl.envs.encoding import Encoding, Part
from rayirl.errors import InputError, suggest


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


def selected_features(
    encoding: Encoding, logged_names: Sequence[str], wanted: Sequence[int | str] | None
) -> np.ndarray:
    """Return a mask [width] of the entries of a row that are `wanted`, or of all.

    Each is a name in any letter case, a Dict key that holds several entries, or an index into the
    flattened observation.
    """
    if wanted is None:
        return np.ones(encoding.width, bool)
    names, selected = feature_names(encoding, logged_names), np.zeros(encoding.width, bool)
    parts = sorted(encoding.parts, key=lambda part: part.path)
    in_order = np.r_[tuple(encoding.columns_of(part.path) for part in parts)]
    for each in wanted:
        if isinstance(each, int) and not 0 <= each < len(names):
            raise InputError(f"the observation's indices are 0 to {len(names) - 1}, not {each}.")
        pattern = re.compile(rf"{re.escape(str(each).strip())}([.\[].*)?", re.IGNORECASE)
        matching = [column for column, name in enumerate(names) if pattern.fullmatch(name)]
        if isinstance(each, str) and not matching:
            raise InputError(f"the observation has no feature '{each}'. {suggest(each, names)}")
        selected[in_order[each] if isinstance(each, int) else matching] = True
    return selected
