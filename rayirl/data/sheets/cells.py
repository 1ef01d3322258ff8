"""Escaping text for CSV files that a spreadsheet may open."""

import re
from typing import Any

_FORMULA = re.compile(r"\s*[=@]|[\t\r]|\s*[-+](?![\d.,\s']*([eE][-+]?\d+)?%?\s*$)")


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula.

    Any other cell, such as a signed number, is returned unchanged.
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
