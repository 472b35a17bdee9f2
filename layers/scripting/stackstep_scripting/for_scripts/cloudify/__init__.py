"""The names under which Cloudify's scripts expect their context. Only a job's process has this on its path."""

from .state import __getattr__ as __getattr__

__all__ = ["ctx"]
