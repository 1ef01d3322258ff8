"""Which columns of a table play which role."""

import os
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rayirl.data.sheets.sheet import Sheet, is_text
from rayirl.errors import InputError
from rayirl.utils.settings import Settings


def _listed(given: Any) -> Any:
    names = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(names, list | tuple):
        return names
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in names]


Names = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
RERECORD = (
    "Record again with output_write_episodes=False, output_compress_columns=[] and "
    "output_max_rows_per_file set."
)


class Columns(Settings):
    """A log's own names. A part that is left out goes by its name here, if the log has that."""

    obs: Names = ("obs",)
    action: Names = ("action",)
    next_obs: Names = ("next_obs",)
    episode: Names = ("episode",)
    reward: Names = ("reward",)
    terminated: Names = ("terminated",)
    truncated: Names = ("truncated",)
    done: Names = ("done",)
    """One flag for both kinds of end."""
    step: Names | None = ()
    """A step counter. By default one is looked for; null says that there is none."""
    time: Names | None = ()
    """A time or a date, found like `step`."""

    def mention(self, column: str) -> bool:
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
    """Raises where RLlib wrote it in a form that cannot be read safely."""
    table = sheet.table
    if table.column_names == ["item"]:
        raise InputError(f"{sheet.path} holds RLlib's packed episodes. {RERECORD}")
    if not {"eps_id", "obs", "actions"} <= {name.split(".")[0] for name in table.column_names}:
        return False
    if "obs" in table.column_names and (
        is_text(table["obs"]) or "binary" in str(table["obs"].type)
    ):
        raise InputError(f"{sheet.path} holds pickled observations, which are not read. {RERECORD}")
    return True


def plain(name: str) -> str:
    """Return a column's name with underscores for its spaces and hyphens."""
    return re.sub(r"[\s-]", "_", name.strip())


def same_name(column: str, name: str) -> bool:
    """Compare names whatever their letter case, spaces and hyphens."""
    return plain(column).lower() == plain(name).lower()


def entry_of(column: str, name: str) -> tuple[str, int | None] | None:
    """The path and the entry that `column` holds of `name`: obs.goal_2 is (".goal", 2) of obs."""
    pattern = rf"{re.escape(plain(name))}(\..+?)??(?:_(\d{{1,9}}))?"
    found = re.fullmatch(pattern, plain(column), re.IGNORECASE)
    if not found:
        return None
    path = column.strip()[found.start(1) : found.end(1)]
    return path, None if found[2] is None else int(found[2])
