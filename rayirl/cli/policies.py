"""Sorting and filtering the table of a policy set."""

import operator
import re
from collections.abc import Sequence
from typing import Any

from rayirl.errors import InputError, suggest

COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}


def chosen_rows(
    table: Any, conditions: Sequence[str], sort: str, ascending: bool
) -> list[dict[str, Any]]:
    for condition in conditions:
        try:
            name, sign, number = re.split(f"({'|'.join(COMPARISONS)})", condition)
            limit = float(number)
        except ValueError:
            raise InputError(
                f"--where takes a test such as 'cvar>=400'; got '{condition}'."
            ) from None
        table = table[COMPARISONS[sign](table[_column(table, name.strip())], limit)]
    table = table.sort_values(_column(table, sort), ascending=ascending, kind="stable")
    return list(table.to_dict("records"))


def _column(table: Any, name: str) -> str:
    numeric = list(table.select_dtypes("number").columns)
    if name not in numeric:
        raise InputError(f"no numeric column '{name}'. {suggest(name, numeric)}")
    return name
