"""Reading the columns of a table into arrays with a row per step, not yet split into episodes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.demos.columns import FLAGS, Columns, advice_on_words, entry_of, indices_of
from rayirl.data.demos.demonstrations import Leaves, Origin, shapes_of, take
from rayirl.data.sheets.sheet import AmbiguousNumber, Sheet, first_match, is_text, storage_of
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError, suggest

_DECIMAL = """give the decimal mark: `decimal: ","` or `decimal: "."`, or --decimal MARK"""


@dataclass
class Log:
    """The N rows of one or more tables."""

    obs: Leaves
    next_obs: Leaves
    """Empty if the tables have no such columns."""
    arrays: dict[str, np.ndarray]
    """Whichever of the action, the reward and the end flags the tables have."""
    origin: Origin

    def __len__(self) -> int:
        return len(self.origin.row)

    def __getitem__(self, rows: np.ndarray) -> "Log":
        obs, next_obs, arrays = (take(x, rows) for x in (self.obs, self.next_obs, self.arrays))
        return Log(obs, next_obs, arrays, self.origin.take(rows))

    @property
    def has_flags(self) -> bool:
        return bool(self.arrays.keys() & set(FLAGS))

    def flag(self, *names: str) -> np.ndarray:
        """Return a mask [N] of the rows in which any of these flags is set."""
        found = [self.arrays[name] for name in names if name in self.arrays]
        return np.any(found, axis=0) if found else np.zeros(len(self), bool)

    def lacks_action(self) -> np.ndarray:
        """Return a mask [N] of the rows whose action is empty."""
        return is_empty(self.arrays.get("action", np.zeros(len(self))))

    def jumps(self) -> np.ndarray:
        """Return a mask [N - 1] of the rows whose `next_obs` differs from the next row's `obs`."""
        jumped = np.zeros(len(self) - 1, bool)
        for path, after in self.next_obs.items():
            jumped |= (after[:-1] != self.obs[path][1:]).any(tuple(range(1, after.ndim)))
        return jumped


def is_empty(values: np.ndarray) -> np.ndarray:
    """Return a mask [N] of the rows of `values` that are all NaN."""
    rows = values.reshape(len(values), -1)
    empty = np.isnan(rows[:, :1]).any(1)
    empty[empty] = np.isnan(rows[empty]).all(1)
    return empty


def concatenate(logs: list[Log]) -> Log:
    """Join the logs of several files, which must have the same columns."""
    if len(logs) == 1:
        return logs[0]

    def joined(parts: list[Leaves], prefix: str) -> Leaves:
        layouts = [{(prefix + key, v.shape[1:]) for key, v in part.items()} for part in parts]
        for log, layout in zip(logs, layouts, strict=True):
            if differing := layout ^ layouts[0]:
                raise InputError(
                    f"{log.origin} and {logs[0].origin} differ in their columns for "
                    f"{min(differing)[0]}. Every file needs the same ones."
                )
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    files, _, episodes, rows = zip(*(log.origin for log in logs), strict=True)
    file = np.repeat(np.arange(len(logs)), list(map(len, logs)))
    return Log(
        joined([log.obs for log in logs], "obs"),
        joined([log.next_obs for log in logs], "next_obs"),
        joined([log.arrays for log in logs], ""),
        Origin([each[0] for each in files], file, np.concatenate(episodes), np.concatenate(rows)),
    )


class LogReader:
    """Reads the values of each role from one sheet. Column names match in any letter case."""

    def __init__(self, sheet: Sheet, columns: Columns) -> None:
        """Read the episode ids, and choose the columns from which the decimal mark is inferred.

        A file with semicolons often has decimal commas, so all its columns count. In any other,
        only those with a role do, so that a stray "3,4" elsewhere cannot rescale the data.
        """
        self.sheet, self.columns = sheet, columns
        self.names: list[str] = sheet.table.column_names
        self.ids = self._episode_ids()
        used = [index for index, name in enumerate(self.names) if columns.includes(name)]
        self._used = sheet if sheet.separator == ";" else sheet.select(used)

    def read(self, words: tuple[str, ...]) -> Log:
        """Return the sheet's rows. With `words`, the actions are indices into them.

        A `truncated` column without `terminated` is refused as a likely mistake, unless the user
        gave `columns`.
        """
        obs = self._leaves("obs")
        arrays = {}
        if self._has_actions() or (words and self.columns.action):
            arrays["action"] = (
                self._word_indices(words) if words else _stack(self._leaves("action"))
            )
        for role in ("reward", *FLAGS):
            if leaves := self._leaves(role):
                arrays[role] = self._scalars(role, _stack(leaves))
        if "reward" in arrays and np.isnan(arrays["reward"]).all():
            del arrays["reward"]
        if not self.columns.model_fields_set and arrays.keys() & set(FLAGS) == {"truncated"}:
            raise self.missing("terminated", "terminated")
        next_obs = self._leaves("next_obs")
        if next_obs and shapes_of(obs) != shapes_of(next_obs):
            sizes = [sum(each[0].size for each in part.values()) for part in (obs, next_obs)]
            raise InputError(
                f"{self.sheet.path}: obs has {sizes[0]} values in a row and next_obs {sizes[1]}, "
                "or their parts differ. Is a column missing?"
            )
        zeros = np.zeros(len(self.sheet.rows), np.int32)
        ids = zeros if self.ids is None else self.ids
        origin = Origin([str(self.sheet.path)], zeros, ids, self.sheet.rows)
        return Log(obs, next_obs, arrays, origin)

    def _has_actions(self) -> bool:
        """Return whether the actions are named, or a column's name is theirs or near it."""
        if "action" in self.columns.model_fields_set:
            return bool(self.columns.action)
        (name,) = self.columns.action or ()
        is_there = any(entry_of(column, name) for column in self.names)
        unused = [column for column in self.names if not self.columns.includes(column)]
        return is_there or bool(suggest(name, unused, most=0))

    def has_integer_actions(self) -> bool:
        """Return whether the action cells are written as integers, even if some are empty."""
        for name in self.names:
            if any(entry_of(name, each) for each in self.columns.action or ()):
                column = storage_of(self.sheet.column(name))
                while pa.types.is_nested(column.type):
                    column = column.flatten()
                has_point = is_text(column) and first_match(self.sheet.text(name), r"\d[.,eE]") >= 0
                if has_point or pa.types.is_floating(column.type):
                    return False
        return True

    def notes(self) -> list[str]:
        """Return a note if the decimal mark was assumed."""
        note = f"Numbers such as 1.200 are read as decimals. If they are thousands, {_DECIMAL}."
        return [note] if self._used.assumes_point() else []

    def find(self, name: str, role: str) -> str:
        """Return the sheet's own spelling of a column, which must occur exactly once."""
        found = self._matching(name)
        if len(found) > 1:
            raise InputError(f"{self.sheet.path} has two columns '{name}'. Keep one.")
        if not found:
            raise self.missing(name, role)
        return found[0]

    @contextmanager
    def locating(self, column: str) -> Iterator[None]:
        """Turn a BadRow into an InputError that names the cell, and any setting that fixes it."""
        try:
            yield
        except BadRow as error:
            message = f"{self._where(error.row)}, column {column}: {error}"
            is_action = any(column in self._matching(name) for name in self.columns.action or ())
            if isinstance(error, AmbiguousNumber):
                message += f" Or {_DECIMAL}."
            elif is_action and error.message.endswith("is not a number."):
                message += advice_on_words(self.sheet.text(column))
            raise InputError(message) from None

    def missing(self, name: str, role: str) -> InputError:
        """Return the error for a column that the sheet lacks."""
        hint = suggest(name, [each[:40] for each in self.names])
        return InputError(
            f"{self.sheet.path} has no column '{name}'. {hint} "
            f"Say which to read as {role}: `columns: {{{role}: NAME}}`, or --column {role}=NAME."
            + (" If there are none: `columns: {action: null}`." if role == "action" else "")
        )

    def _matching(self, name: str) -> list[str]:
        """Return the columns that have this name, ignoring letter case, spaces and hyphens."""
        return [each for each in self.names if entry_of(each, name) == ("", None)]

    def _episode_ids(self) -> np.ndarray | None:
        """Return each row's episode id [N], or None if there is no such column.

        An empty cell continues the episode above it. Several columns are joined with slashes.
        """
        parts = []
        for name in self.columns.episode:
            if not self._matching(name) and "episode" in self.columns.model_fields_set:
                raise self.missing(name, "episode")
            for each in self._matching(name):
                column = self.sheet.column(each)
                if not pa.types.is_integer(column.type) or column.null_count:
                    text = self.sheet.text(each)
                    column = pc.fill_null_forward(pc.if_else(pc.equal(text, ""), None, text))
                    column = column.fill_null("")
                parts.append(column)
        if len(parts) > 1:
            parts = [pc.binary_join_element_wise(*(p.cast(pa.string()) for p in parts), "/")]
        return parts[0].to_numpy(zero_copy_only=False) if parts else None

    def _leaves(self, role: str) -> Leaves:
        """Return the arrays of a role, or {} if it is optional and the sheet lacks it.

        A role with several names is concatenated into one vector.
        """
        names = getattr(self.columns, role)
        found = [dict(self._leaves_named(name)) for name in names]
        if not all(found):
            if role in {"obs", "action", *self.columns.model_fields_set}:
                raise self.missing(names[found.index({})], role)
            return {}
        if len(names) == 1:
            return found[0]
        flat = [values.reshape(len(values), -1) for each in found for values in each.values()]
        return {"": np.concatenate(flat, 1)}

    def _scalars(self, role: str, values: np.ndarray) -> np.ndarray:
        """Check that there is one value per row, and return rewards as floats or flags as bools."""
        if values.size != len(values):
            raise InputError(f"{self.sheet.path}: {role} should be one number in each row.")
        values = values.ravel()
        if role not in FLAGS:
            return values.astype(float)
        if (wrong := ~np.isin(np.nan_to_num(values), (0, 1))).any():
            row = int(wrong.argmax())
            raise InputError(f"{self._where(row)}: {role} is {values[row]}, not true or false.")
        return values == 1

    def _word_indices(self, words: tuple[str, ...]) -> np.ndarray:
        """Return the action column as indices [N] into `words`."""
        name, *others = (self.find(name, "action") for name in self.columns.action or ())
        if others or pa.types.is_nested(self.sheet.table[name].type):
            message = "words stand for actions that are one value in each row."
            raise InputError(message, ("actions",))
        with self.locating(name):
            return indices_of(self.sheet.text(name), words)

    def _leaves_named(self, name: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the path and the array of each leaf that is stored under `name`.

        The columns may be `name` itself, the entries `name_0`, `name_1`, ... of a vector, or parts
        such as `name.goal`.
        """
        groups: dict[str, dict[int | None, str]] = {}
        for column in self.names:
            if parts := entry_of(column, name):
                if parts[1] in groups.setdefault(parts[0], {}):
                    raise InputError(f"{self.sheet.path} has two columns '{column}'. Keep one.")
                groups[parts[0]][parts[1]] = column
        if None in groups.get("", {}):
            groups = {"": groups[""]}
        for path, entries in groups.items():
            if None in entries:
                yield path, self._numbers(entries[None])
                continue
            order: list[Any] = sorted(entries)
            if gaps := sorted(set(range(order[0], order[0] + len(order))) - set(order)):
                raise InputError(f"{self.sheet.path} has no column '{name}{path}_{gaps[0]}'.")
            first = self.names[0]
            if order[0] == 1 and re.search(rf"(?i)[^\w.]{re.escape(name + path)}_0$", first):
                raise InputError(
                    f"{self.sheet.path}: the header starts with '{first}'. Remove what is before "
                    f"{name}{path}_0."
                )
            yield path, np.stack([self._numbers(entries[index]) for index in order], 1)

    def _numbers(self, column: str) -> np.ndarray:
        with self.locating(column):
            return self._used.numbers(column)

    def _where(self, row: int) -> str:
        """Return the file, episode and row number of a row, for messages."""
        episode = "" if self.ids is None else f", episode {self.ids[row]}"
        return f"{self.sheet.path}{episode}, row {self.sheet.rows[row]}"


def _stack(leaves: Leaves) -> np.ndarray:
    """Return the leaves side by side in one array. A single unnamed leaf keeps its shape."""
    return leaves[""] if list(leaves) == [""] else np.column_stack(list(leaves.values()))
