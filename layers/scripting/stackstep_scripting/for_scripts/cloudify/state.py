"""The running job."""

from types import SimpleNamespace

from stackstep_scripting.context import running

if running.ctx is None:
    raise ImportError("ctx exists only in the process of a Python script. Other programs use the ctx command.")

ctx = running.ctx
ctx_parameters = running.parameters
current_ctx = SimpleNamespace(get_ctx=lambda: ctx, get_parameters=lambda: ctx_parameters)
