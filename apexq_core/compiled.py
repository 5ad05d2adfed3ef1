"""Loops that NumPy cannot make in one pass."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any


def compiled[R](loop: Callable[..., R]) -> Callable[..., R]:
    """numba is imported at the first call, which a run on a GPU never makes. The code is kept on disk."""

    @cache
    def built() -> Any:
        import numba

        build = partial(numba.njit, loop, nogil=True, error_model="numpy", fastmath={"contract"})
        try:
            return build(cache=True)
        except RuntimeError:  # neither the package's folder nor the home folder can be written
            return build()

    return lambda *arguments: built()(*arguments)
