"""When the functions collect garbage."""

import contextlib
import gc
from collections.abc import Iterator


def collect_rarely() -> None:
    """Called when Lambda has loaded a function. By default, a large stack's records are walked again and again."""
    gc.freeze()  # what is loaded by now stays
    gc.set_threshold(20_000)


@contextlib.contextmanager
def collecting_afterwards() -> Iterator[None]:
    """What a request makes is in use until it ends. One walk then frees it all, and none of it grows old."""
    usual = gc.get_threshold()
    gc.set_threshold(2_000_000)  # twice what a stack at the limits takes
    try:
        yield
    finally:
        gc.set_threshold(*usual)
