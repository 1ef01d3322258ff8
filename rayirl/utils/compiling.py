"""numba's `njit`, with its code cached on disk wherever there is a folder to write to."""

from collections.abc import Callable
from typing import Any

import numba


def njit(*signature: Any, cache: bool = True, **options: Any) -> Callable[[Any], Any]:
    def compiled(function: Any) -> Any:
        try:
            return numba.njit(*signature, cache=cache, **options)(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            return numba.njit(*signature, **options)(function)

    return compiled
