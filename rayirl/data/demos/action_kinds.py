"""A log's actions: words as indices, and whether whole numbers are discrete or continuous."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator

from rayirl.data.sheets.numbers import EMPTY
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError

KINDS = ("discrete", "continuous")
FEW_ACTIONS, MAX_ACTIONS = 20, 1_000


def _checked(given: Any) -> Any:
    if given is None or given in KINDS:
        return given
    if not isinstance(given, list | tuple) or not given:
        raise InputError(
            "list the actions' words in the env's order, such as [left, right], or give "
            "discrete or continuous."
        )
    if not all(isinstance(each, str | int) and not isinstance(each, bool) for each in given):
        raise InputError("each should be a word. Put quotes around such words as on, no and null.")
    words = [str(each).strip() for each in given]
    if len({word.lower() for word in words} - {""}) < len(words):
        raise InputError("a word is empty or listed twice. Give one for each action.")
    return tuple(words)


ActionsSetting = Annotated[tuple[str, ...] | str | None, BeforeValidator(_checked)]
"""The words of the actions, or one of KINDS."""


def indices_of(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    """Return each cell's place among `words`, in any letter case, or NaN. Raises a BadRow."""
    cells = pc.replace_substring_regex(pc.utf8_lower(text), r"^(-?\d+)\.0+$", r"\1")
    places = pc.index_in(cells, pc.utf8_lower(pa.array(words)))
    unknown = pc.and_not(places.is_null(), pc.match_substring_regex(cells, f"{EMPTY}|^nan$"))
    if (row := pc.index(unknown, True).as_py()) >= 0:
        raise BadRow(
            f"'{text[row].as_py()[:40]}' is not among the actions {', '.join(words)}. Mend it, or "
            "add it to the list.",
            row,
        )
    return places.cast(pa.float64() if places.null_count else pa.int64()).to_numpy(False)


def advice_on_words(text: pa.Array) -> str:
    """Say how to read a column of words, if it is one."""
    distinct = pc.unique(pc.utf8_lower(text)).to_pylist()
    words = sorted(each[:40] for each in distinct if each and not each.lstrip("-+.")[:1].isdigit())
    if 2 * len(words) <= len(distinct) - ("" in distinct):
        return ""
    listed = words[:FEW_ACTIONS] + ["..."] * (len(words) > FEW_ACTIONS)
    return (
        f" The column's words are {', '.join(listed)}. List them in the order of the env's "
        "actions: `actions: [FIRST, SECOND, ...]`, or --actions FIRST,SECOND,..."
    )


def typed(action: np.ndarray, kind: str | None, integers: bool) -> tuple[np.ndarray, list[str]]:
    """Return discrete actions as integers and continuous ones as floats, with a note on a guess.

    `integers` says that the file wrote them so. Whole floats are discrete where they are few,
    since an empty cell or `numpy.savetxt` turns a column of integers into floats.
    """
    if kind == "continuous":
        return action if action.dtype.kind == "f" else action.astype(float), []
    is_scalar = action.size == len(action) and action.dtype.kind != "b"
    is_whole = is_scalar and (np.abs(action) < 2**31).all() and (action % 1 == 0).all()
    if kind == "discrete" and not (is_whole or action.dtype.kind == "b"):
        raise InputError("discrete actions need one whole number in each row.", ("actions",))
    if not is_whole or not len(action) or (action.ndim > 1 and not (integers or kind)):
        return action, []
    as_integers = action if action.dtype.kind in "iu" else action.astype(np.int64)
    span, distinct = int(action.max()) - min(int(action.min()), 0), len(np.unique(action))
    if kind and span >= MAX_ACTIONS:
        message = f"discrete actions must be numbered below {MAX_ACTIONS:,}. List their values."
        raise InputError(message, ("actions",))
    are_few = distinct <= FEW_ACTIONS and (span <= FEW_ACTIONS or 2 * distinct <= len(action))
    if kind or (integers and are_few and span < MAX_ACTIONS):
        return as_integers, []
    is_discrete = (integers or are_few) and span < MAX_ACTIONS
    read, other = KINDS if is_discrete else KINDS[::-1]
    note = (
        f"The actions are {distinct:,} whole numbers from {action.min():g} to {action.max():g}. "
        f"Without an env they count as {read}; otherwise give `actions: {other}` or --actions "
        f"{other}."
    )
    return as_integers if is_discrete or integers else action, [note]
