"""The values of each role in one sheet."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.demos.action_kinds import advice_on_words, indices_of
from rayirl.data.demos.columns import Columns, entry_of, same_name
from rayirl.data.demos.demonstrations import Leaves
from rayirl.data.demos.log import FLAGS
from rayirl.data.sheets.numbers import AmbiguousNumber, first_match
from rayirl.data.sheets.sheet import Sheet, is_text
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError, suggest

_DECIMAL = """give the decimal mark: `decimal: ","` or `decimal: "."`, or --decimal MARK"""


class Picker:
    """Reads the parts of one sheet, whatever the letter case of its names."""

    def __init__(self, sheet: Sheet, columns: Columns) -> None:
        self.sheet, self.columns = sheet, columns
        self.labels = self._labels()
        used = [i for i, name in enumerate(sheet.table.column_names) if columns.mention(name)]
        # Semicolons come with decimal commas. Elsewhere, a stray "3,4" must not rescale the data.
        self._used = sheet if sheet.separator == ";" else sheet.select(used)

    def part(self, role: str, required: bool = False) -> Leaves | None:
        """Several names make one vector. One name may stand for `name_0`, `name.goal` and so on."""
        names = getattr(self.columns, role)
        found = [dict(self._leaves(name)) for name in names]
        if not all(found):
            if required or role in self.columns.model_fields_set:
                raise self.missing(names[[bool(each) for each in found].index(False)], role)
            return None
        if len(names) == 1:
            return found[0]
        flat = [values.reshape(len(values), -1) for each in found for values in each.values()]
        return {"": np.concatenate(flat, 1)}

    def array(self, role: str, required: bool = False) -> np.ndarray | None:
        leaves = self.part(role, required)
        if leaves is None:
            return None
        values = leaves[""] if list(leaves) == [""] else np.column_stack(list(leaves.values()))
        if role == "action":
            return values
        if values.size != len(values):
            raise InputError(f"{self.sheet.path}: {role} should be one number in each row.")
        values = values.ravel()
        if role not in FLAGS:
            return values.astype(float)
        if (wrong := ~np.isin(np.nan_to_num(values), (0, 1))).any():
            row = int(wrong.argmax())
            raise InputError(f"{self._where(row)}: {role} is {values[row]}, not true or false.")
        return values == 1

    def actions(self, words: tuple[str, ...]) -> np.ndarray:
        """Return the actions as numbers: where `words` are given, as indices into them."""
        if not words:
            return self.array("action", required=True)  # type: ignore[return-value]
        name, *others = (self.find(name, "action") for name in self.columns.action)
        if others or pa.types.is_nested(self.sheet.table[name].type):
            raise InputError(
                "words stand for actions that are one value in each row.", ("actions",)
            )
        try:
            return indices_of(self.sheet.text(name), words)
        except BadRow as error:
            raise self.at(error, name) from None

    def writes_integers(self, role: str) -> bool:
        """Tell whether a role's cells are integers as written, even if some are empty."""
        for name in self.sheet.table.column_names:
            if any(entry_of(name, each) for each in getattr(self.columns, role)):
                column = self.sheet.column(name)
                column = getattr(column, "storage", column)
                while pa.types.is_nested(column.type):
                    column = column.flatten()
                if is_text(column) and first_match(self.sheet.text(name), r"\d[.,eE]") >= 0:
                    return False
                if pa.types.is_floating(column.type):
                    return False
        return True

    def notes(self) -> list[str]:
        if not self._used.assumes_point():
            return []
        return [f"Numbers such as 1.200 are read as decimals. If they are thousands, {_DECIMAL}."]

    def find(self, name: str, role: str) -> str:
        """Return the sheet's own spelling of a column that must be there once."""
        found = [each for each in self.sheet.table.column_names if same_name(each, name)]
        if len(found) > 1:
            raise InputError(f"{self.sheet.path} has two columns '{name}'. Keep one.")
        if not found:
            raise self.missing(name, role)
        return found[0]

    def at(self, error: BadRow, column: str) -> InputError:
        """Return the error of a cell, with its place and any setting that would mend it."""
        advice = ""
        if isinstance(error, AmbiguousNumber):
            advice = f" Or {_DECIMAL}."
        elif any(same_name(column, name) for name in self.columns.action):
            is_word = error.message.endswith("is not a number.")
            advice = advice_on_words(self.sheet.text(column)) if is_word else ""
        return InputError(f"{self._where(error.row)}, column {column}: {error}{advice}")

    def missing(self, name: str, role: str) -> InputError:
        have = [each[:40] for each in self.sheet.table.column_names]
        return InputError(
            f"{self.sheet.path} has no column '{name}'. {suggest(name, have)} "
            f"Say which to read as {role}: `columns: {{{role}: NAME}}`, or --column {role}=NAME."
        )

    def _labels(self) -> np.ndarray | None:
        """Each row's episode. An empty cell goes on with the episode above it."""
        parts = []
        for name in self.columns.episode:
            found = [each for each in self.sheet.table.column_names if same_name(each, name)]
            if not found and "episode" in self.columns.model_fields_set:
                raise self.missing(name, "episode")
            for each in found:
                column = self.sheet.column(each)
                if not pa.types.is_integer(column.type) or column.null_count:
                    text = self.sheet.text(each)
                    column = pc.fill_null_forward(pc.if_else(pc.equal(text, ""), None, text))
                    column = column.fill_null("")
                parts.append(column)
        if len(parts) > 1:
            parts = [pc.binary_join_element_wise(*(p.cast(pa.string()) for p in parts), "/")]
        return parts[0].to_numpy(zero_copy_only=False) if parts else None

    def _leaves(self, name: str) -> Iterator[tuple[str, np.ndarray]]:
        groups: dict[str, dict[int | None, str]] = {}
        for column in self.sheet.table.column_names:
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
            first = self.sheet.table.column_names[0]
            if order[0] == 1 and re.search(rf"(?i)[^\w.]{re.escape(name + path)}_0$", first):
                raise InputError(
                    f"{self.sheet.path}: the header starts with '{first}'. Remove what is before "
                    f"{name}{path}_0."
                )
            yield path, np.stack([self._numbers(entries[index]) for index in order], 1)

    def _numbers(self, column: str) -> np.ndarray:
        try:
            return self._used.numbers(column)
        except BadRow as error:
            raise self.at(error, column) from None

    def _where(self, row: int) -> str:
        episode = "" if self.labels is None else f", episode {self.labels[row]}"
        return f"{self.sheet.path}{episode}, row {self.sheet.rows[row]}"
