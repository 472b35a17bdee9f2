"""What plugins still take from the module of this name, which Python 3.12 dropped."""

from importlib import reload
from types import ModuleType as new_module  # noqa: N813

__all__ = ["new_module", "reload"]
