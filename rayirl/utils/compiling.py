"""numba's `njit`, with a disk cache that is optional."""

from collections.abc import Callable
from typing import Any

import numba


def njit(*signature: Any, cache: bool = True, **options: Any) -> Callable[[Any], Any]:
    """Return a decorator like `numba.njit` that skips caching if no cache folder is writable."""

    def compiled(function: Any) -> Any:
        try:
            return numba.njit(*signature, cache=cache, **options)(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            return numba.njit(*signature, **options)(function)

    return compiled


kernel = njit(
    error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}, forceinline=True
)
"""Compiles loops that should vectorise. NaN is not assumed away, so that it reaches the loss.

Kernels are inlined into their callers. A call would reach the callee's own code just after
compiling, and from the cache the caller's copy of it, which is optimised twice and so differs.
"""
