"""LeRobot's datasets: Parquet tables under `data/`, with a row per frame."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rayirl.data.demos.columns import Columns
from rayirl.data.sheets.sheet import Sheet

ROLES = {"episode": "episode_index", "reward": "next.reward", "done": "next.done"}
STATES = ("observation.state", "observation.environment_state")


def is_folder(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file() and (path / "data").is_dir()


def is_table(sheet: Sheet) -> bool:
    return {"episode_index", "frame_index", "task_index"} <= set(sheet.table.column_names)


def with_roles(sheet: Sheet, columns: Columns) -> Sheet:
    """Name LeRobot's columns after the roles that `columns` leaves open."""
    table, notes = sheet.table, sheet.notes
    if "next.done" in table.column_names:  # Some datasets set it on an episode's last two frames.
        is_last = np.r_[np.diff(sheet.numbers("episode_index")) != 0, True][: len(table)]
        done = pa.array(is_last & (sheet.numbers("next.done").ravel() == 1))
        table = table.set_column(table.column_names.index("next.done"), "next.done", done)
    names = {name: role for role, name in ROLES.items() if role not in columns.model_fields_set}
    states = [name for name in STATES if name in table.column_names]
    if states and "obs" not in columns.model_fields_set:
        names |= {x: x.replace("observation", "obs") if len(states) > 1 else "obs" for x in states}
        notes += (f"The observation is LeRobot's {' and '.join(states)}. Videos are not read.",)
    renamed = table.rename_columns([names.get(name, name) for name in table.column_names])
    return replace(sheet, table=renamed, notes=notes)
