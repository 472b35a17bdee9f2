"""Makes two calls to AWS at once."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def beside(other: Callable[[], object], main: Callable[[], T]) -> T:
    """The result of `main`, once both have ended. Lambda freezes a thread that outlives the request."""
    running = _thread().submit(other)
    try:
        result = main()
    finally:
        wait([running])
    running.result()
    return result


@functools.cache
def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)
