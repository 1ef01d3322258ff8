"""Numbers written as text, with either decimal mark and with thousands marks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.envs.encoding import BadRow

EMPTY = "^(|na|n/a|#n/a|<na>|null|none)$"
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""The one form that reads either way: 1.200 or 1,200."""
TRUE, FALSE = "^(true|yes|y|t|wahr|vrai|verdadero|vero)$", "^(false|no|n|f|falsch|faux|falso)$"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_GAP = r"[\s\x{a0}\x{202f}'\x{2019}]"
_SPACED = rf"^[-+]?\d+({_GAP}\d{{3}})+([.,]\d*)?$"
_OTHER = {".": ",", ",": "."}


class AmbiguousNumber(BadRow):
    """Nothing in the file tells whether a mark is for decimals or for thousands."""


def parse(given: pa.Array, decimal: str) -> np.ndarray:
    """Convert lower-case cells to numbers. `decimal` decides those that are AMBIGUOUS."""
    text, spaced = given, pc.match_substring_regex(given, _SPACED)
    if pc.any(spaced).as_py():
        text = pc.if_else(spaced, pc.replace_substring_regex(text, _GAP, ""), text)
    for number, words in {"1": TRUE, "0": FALSE, "nan": EMPTY}.items():
        text = pc.if_else(pc.match_substring_regex(text, words), number, text)
    for mark in ".,":
        grouped = pc.match_substring_regex(text, _grouped_by(mark))
        if mark == decimal:
            grouped = pc.and_not(grouped, pc.match_substring_regex(text, AMBIGUOUS))
        if pc.any(grouped).as_py():
            text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
    text = pc.replace_substring(text, ",", ".")
    if (row := pc.index(pc.match_substring_regex(text, _NUMBER), False).as_py()) >= 0:
        raise BadRow(f"'{given[row].as_py()[:40]}' is not a number.", row)
    whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
    return np.asarray(text.cast(pa.int64() if whole else pa.float64()))


def decimal_marks(text: pa.Array) -> set[str]:
    """Return the decimal marks that the cells prove: 0,5 and 1.200.000 both prove the comma."""
    clear = text.filter(pc.invert(pc.match_substring_regex(text, AMBIGUOUS)))
    return {
        mark
        for mark, other in _OTHER.items()
        if first_match(clear, rf"^[-+]?\d*\{mark}\d+(e[-+]?\d+)?$|{_grouped_by(other)}") >= 0
    }


def first_match(text: pa.Array, pattern: str) -> int:
    """Return the index of the first cell that matches, or -1."""
    return int(pc.index(pc.match_substring_regex(text, pattern), True).as_py())


def _grouped_by(mark: str) -> str:
    lakhs = r"(,\d\d)*" if mark == "," else ""
    return rf"^[-+]?[1-9]\d{{0,2}}{lakhs}(\{mark}\d{{3}})+(\{_OTHER[mark]}\d*(e[-+]?\d+)?)?$"
