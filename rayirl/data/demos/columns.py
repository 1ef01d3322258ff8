"""What the columns of a log mean: their roles, and the words and the kind of its actions."""

import os
import re
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from rayirl.data.sheets.sheet import EMPTY, Sheet, is_text
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError
from rayirl.utils.settings import Settings

FLAGS = ("terminated", "truncated", "done")
ACTION_KINDS = ("discrete", "continuous")
FEW_ACTIONS, MAX_ACTIONS = 20, 1_000
"""With no env: the most values of whole floats, and the widest range, that count as discrete."""


def _as_list(given: object) -> object:
    """Return one name or path, or several, as a list of strings."""
    names = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(names, list | tuple):
        return names
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in names]


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(min_length=1)]
RERECORD = (
    "Record again with output_write_episodes=False, output_compress_columns=[] and "
    "output_max_rows_per_file set."
)


class Columns(Settings):
    """The column names of each role. A role that is left out defaults to its own name."""

    obs: Names = ("obs",)
    action: Names | None = ("action",)
    """Null says that the log has only observations."""
    next_obs: Names = ("next_obs",)
    episode: Names = ("episode",)
    reward: Names = ("reward",)
    terminated: Names = ("terminated",)
    truncated: Names = ("truncated",)
    done: Names = ("done",)
    """One flag for both termination and truncation."""
    step: Names | None = ()
    """A step counter. By default it is detected; null says that there is none."""
    time: Names | None = ()
    """A time or a date, detected like `step`."""

    def includes(self, column: str) -> bool:
        """Return whether any role reads `column`."""
        return any(entry_of(column, name) for _, names in self for name in names or ())


RLLIB = Columns.model_construct(
    _fields_set=set(),
    action=("actions",),
    next_obs=("new_obs",),
    episode=("eps_id",),
    reward=("rewards",),
    terminated=("terminateds",),
    truncated=("truncateds",),
    done=("dones",),
)


def is_rllib(sheet: Sheet) -> bool:
    """Return whether RLlib wrote the table. Raises if it is in a form that is unsafe to read."""
    table, names = sheet.table, sheet.table.column_names
    if names == ["item"]:
        raise InputError(f"{sheet.path} holds RLlib's packed episodes. {RERECORD}")
    if not {"eps_id", "obs", "actions"} <= {name.split(".")[0] for name in names}:
        return False
    if "obs" in names and (is_text(table["obs"]) or "binary" in str(table["obs"].type)):
        raise InputError(f"{sheet.path} holds pickled observations, which are not read. {RERECORD}")
    return True


def underscored(name: str) -> str:
    """Return a column's name with underscores for its spaces and hyphens."""
    return re.sub(r"[\s-]", "_", name.strip())


def entry_of(column: str, name: str) -> tuple[str, int | None] | None:
    """Return the path and index that `column` holds within `name`, or None if it is unrelated.

    For example, `obs.goal_2` is `(".goal", 2)` of `obs`, and `obs` itself is `("", None)`. Letter
    case is ignored.
    """
    pattern = rf"{re.escape(underscored(name))}(\..+?)??(?:_(\d{{1,9}}))?"
    found = re.fullmatch(pattern, underscored(column), re.IGNORECASE)
    if not found:
        return None
    path = column.strip()[found.start(1) : found.end(1)]
    return path, None if found[2] is None else int(found[2])


def _parse_actions(given: object) -> object:
    """Validate the `actions` setting, and return a list of words as a tuple."""
    if given is None or given in ACTION_KINDS:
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


ActionsSetting = Annotated[tuple[str, ...] | str | None, BeforeValidator(_parse_actions)]
"""The words of the actions, or one of ACTION_KINDS."""


def indices_of(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    """Return each cell's index in `words`, ignoring case, or NaN if empty. Raises a BadRow."""
    cells = pc.replace_substring_regex(pc.utf8_lower(text), r"^(-?\d+)\.0+$", r"\1")
    indices = pc.index_in(cells, pc.utf8_lower(pa.array(words)))
    unknown = pc.and_not(indices.is_null(), pc.match_substring_regex(cells, EMPTY))
    if (row := pc.index(unknown, True).as_py()) >= 0:
        problem = f"'{text[row].as_py()[:40]}' is not among the actions {', '.join(words)}."
        raise BadRow(f"{problem} Correct it, or add it to the list.", row)
    return indices.cast(pa.float64() if indices.null_count else pa.int64()).to_numpy(False)


def advice_on_words(text: pa.Array) -> str:
    """Return advice on the `actions` setting if most distinct cells are words, or else ""."""
    distinct = pc.unique(pc.utf8_lower(text)).to_pylist()
    words = sorted(each[:40] for each in distinct if each and not each.lstrip("-+.")[:1].isdigit())
    if 2 * len(words) <= len(distinct) - ("" in distinct):
        return ""
    listed = [*words[:FEW_ACTIONS], "..."] if len(words) > FEW_ACTIONS else words
    return (
        f" The column's words are {', '.join(listed)}. List them in the order of the env's "
        "actions: `actions: [FIRST, SECOND, ...]`, or --actions FIRST,SECOND,..."
    )


def as_kind(action: np.ndarray, kind: str | None, integers: bool) -> tuple[np.ndarray, list[str]]:
    """Return discrete actions as integers and continuous ones as floats, and any notes.

    Where `kind` is None it is inferred, with a note if that is a guess. `integers` says that the
    file wrote the actions as integers. Whole floats are discrete if they take few values, since an
    empty cell or `numpy.savetxt` turns a column of integers into floats.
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
    span = int(action.max()) - min(int(action.min()), 0)
    distinct = len(np.unique(action))
    if kind and span >= MAX_ACTIONS:
        message = f"discrete actions must be numbered below {MAX_ACTIONS:,}. List their values."
        raise InputError(message, ("actions",))
    are_few = distinct <= FEW_ACTIONS and (span <= FEW_ACTIONS or 2 * distinct <= len(action))
    if kind or (integers and are_few and span < MAX_ACTIONS):
        return as_integers, []
    is_discrete = (integers or are_few) and span < MAX_ACTIONS
    read, other = ACTION_KINDS if is_discrete else ACTION_KINDS[::-1]
    note = (
        f"The actions are {distinct:,} whole numbers from {action.min():g} to {action.max():g}. "
        f"Without an env they count as {read}; otherwise give `actions: {other}` or --actions "
        f"{other}."
    )
    return as_integers if is_discrete or integers else action, [note]
