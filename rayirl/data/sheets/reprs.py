"""Cells that hold the `repr` of a value, as `csv` and pandas write tensors and arrays."""

import pyarrow as pa
import pyarrow.compute as pc

CALL = r"\b(?:(?:np|numpy|jnp|tf|torch)\.\w+|tensor|array|decimal)\("
"""The start of a constructor call, such as `np.float32(` or `tensor(`."""
_BOOLEAN = r"\bnp\.(true|false)_"
_TUPLE = r"^\[*\(.*,[ )]"
"""The start of a tuple. The comma is required, since (5) means -5 in accounting."""
_REWRITES = {
    r",\s*\w+=(\([^()]*\)|<[^>]*>|[^,()]*)": "",  # dtype=float32, shape=(4,), grad_fn=<...>
    r"^\((.*)\)$": r"[\1]",
    _BOOLEAN: r"\1",
    rf"""{CALL}|[()'"]""": "",
}


def unwrap(text: pa.Array) -> pa.Array:
    """Reduce `np.int64(1)` to `1`, and `tensor([1., 2.])` or `(1., 2.)` to `[1., 2.]`.

    Returns `text` itself where no cell is of that kind.
    """
    wrapped = pc.match_substring_regex(text, f"(?is){CALL}|{_BOOLEAN}|{_TUPLE}")
    if not pc.any(wrapped).as_py():
        return text
    bare = text
    for pattern, replacement in _REWRITES.items():
        bare = pc.replace_substring_regex(bare, f"(?is){pattern}", replacement)
    return pc.if_else(wrapped, bare, text)
