"""Cutting a long log into pieces of whole episodes, so that each can be read on its own."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from rayirl.data.demos.columns import Columns, is_rllib
from rayirl.data.demos.log_reader import LogReader
from rayirl.data.demos.table_files import is_own
from rayirl.data.sheets.sheet import Sheet

PIECE_ROWS = 250_000


def in_pieces(sheets: Iterable[Sheet], columns: Columns) -> Iterator[list[Sheet]]:
    """Group the sheets' rows into pieces of at least PIECE_ROWS, and then the rest."""
    piece: list[Sheet] = []
    rows = 0
    for sheet in sheets:
        start = 0
        if rows + len(sheet.rows) >= PIECE_ROWS:
            cuts = _cuts(sheet, columns)
            while len(cuts := cuts[cuts >= start + PIECE_ROWS - rows]):
                yield [*piece, sheet[start : cuts[0]]]
                piece, rows, start = [], 0, int(cuts[0])
        if start < len(sheet.rows) or not start:
            piece.append(sheet[start:])
            rows += len(sheet.rows) - start
    if piece:
        yield piece


def _cuts(sheet: Sheet, columns: Columns) -> np.ndarray:
    """Return the rows before which every episode is complete.

    A user's last episode may continue in the next file, and RLlib's may in any other.
    """
    ids = None if is_rllib(sheet) else LogReader(sheet, columns).ids
    if ids is None:
        return np.zeros(0, int)
    changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    run_ids = pd.factorize(ids[np.r_[0, changes]])[0]
    last_run = np.zeros(run_ids.max() + 1, int)
    np.maximum.at(last_run, run_ids, runs := np.arange(len(run_ids)))
    is_complete = np.maximum.accumulate(last_run[run_ids]) == runs
    is_complete[-1] = is_own(sheet)
    return np.r_[changes, len(ids)][is_complete]
