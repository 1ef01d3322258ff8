"""Users' text in a file that a spreadsheet may open."""

import re
from typing import Any

_FORMULA = re.compile(r"\s*[=@]|[\t\r]|\s*[-+](?![\d.,\s']*([eE][-+]?\d+)?%?\s*$)")


def as_text(cell: Any) -> Any:
    """Text that would run as a formula gets the apostrophe that keeps it text. Numbers do not."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
