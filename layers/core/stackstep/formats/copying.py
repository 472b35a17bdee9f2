"""A limit on what a compiler copies, since values that each use the last one twice would grow without end."""

from typing import Any

from stackstep.formats.document import Place
from stackstep.model.functions import weight

MAX_COPIED_VALUES = 2_000_000


class Copier:
    def __init__(self, culprits: str) -> None:
        self._culprits = culprits
        self._copied = 0

    def __call__(self, value: Any, place: Place) -> Any:
        self._copied += weight(value)
        if self._copied > MAX_COPIED_VALUES:
            raise place.error(f"{self._culprits} copy more than {MAX_COPIED_VALUES:,} values in all.")
        return value
