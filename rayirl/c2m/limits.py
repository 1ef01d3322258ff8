"""How large a table may be."""

from rayirl.errors import InputError

MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_BYTES = 2_000_000, 20_000, 200_000_000, 2 * 2**30
MAX_CLUSTERS = 200


def check_size(what: object, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{what} is past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} numbers. Use a part of it."
        )
