"""Blocks of samples, transposed, so that a kernel's innermost loop runs over the samples.

That loop then has a constant length and no dependence between its steps, and so it vectorises.
"""

import numpy as np

from rayirl.utils.compiling import kernel

BLOCK = 64


@kernel
def read_block(rows: np.ndarray, start: int, block: np.ndarray) -> None:
    """Fill `block` [N, BLOCK] from rows[start:, :N]. The last row may repeat."""
    for b in range(BLOCK):
        row = min(start + b, len(rows) - 1)
        for i in range(len(block)):
            block[i, b] = rows[row, i]


@kernel
def write_block(block: np.ndarray, start: int, rows: np.ndarray) -> None:
    """Copy `block` [N, BLOCK] to rows[start:, :N], as far as there are rows."""
    for b in range(min(BLOCK, len(rows) - start)):
        for i in range(len(block)):
            rows[start + b, i] = block[i, b]
