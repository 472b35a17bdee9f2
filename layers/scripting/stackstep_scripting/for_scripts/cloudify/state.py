"""The running job."""

from types import SimpleNamespace
from typing import Any

from stackstep_scripting.context import running

__all__ = ["ctx", "ctx_parameters", "current_ctx"]  # noqa: F822

ctx_parameters = running.parameters
current_ctx = SimpleNamespace(get_ctx=lambda: running.ctx, get_parameters=lambda: ctx_parameters)


def __getattr__(name: str) -> Any:
    """`ctx` is looked up late, because the launcher imports this package before it has a job."""
    if name != "ctx":
        raise AttributeError(f"Stackstep has only part of the cloudify package, and not '{name}'.")
    if running.ctx is None:
        raise ImportError("ctx exists only in the process of a Python script. Other programs use the ctx command.")
    return running.ctx
