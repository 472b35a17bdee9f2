"""The time that a request has. Work that is safe to repeat can stop at a `check`, and be done again elsewhere."""

import contextlib
import contextvars
import math
import time
from collections.abc import Iterator

_stop = contextvars.ContextVar("stop", default=math.inf)
_halfway = contextvars.ContextVar("halfway", default=math.inf)


class OutOfTime(BaseException):
    """It is no Exception, so that no handler takes it for a failure."""


def stopping_at(moment: float) -> contextlib.AbstractContextManager[None]:
    return _setting(_stop, moment)


def check(seconds_ahead: float = 0) -> None:
    """With `seconds_ahead`, it also stops work that is not expected to end in time."""
    if time.time() + seconds_ahead >= _stop.get():
        raise OutOfTime


def in_function(seconds_left: float) -> contextlib.AbstractContextManager[None]:
    return _setting(_halfway, time.time() + seconds_left / 2)


def is_half_gone() -> bool:
    """Work that can be left out must end by then, so that the function has time to answer."""
    return time.time() >= _halfway.get()


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[float], moment: float) -> Iterator[None]:
    token = variable.set(moment)
    try:
        yield
    finally:
        variable.reset(token)
