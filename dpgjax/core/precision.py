"""GPUs and TPUs round float32 products to three digits, which suits networks but not physics."""

import functools
from collections.abc import Callable

import jax


def precise[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped
