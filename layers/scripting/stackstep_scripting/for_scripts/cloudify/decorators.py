"""The decorator of a plugin's operations, which scripts often carry along."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .state import ctx


def operation(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    if function is None:
        return operation
    takes_context = "ctx" in inspect.signature(function).parameters

    @functools.wraps(function)
    def call(*args: Any, **inputs: Any) -> Any:
        return function(*args, **({"ctx": ctx} if takes_context and not args else {}) | inputs)

    return call
