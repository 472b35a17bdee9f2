"""The exceptions by which a script says whether it should be run again."""

from __future__ import annotations

from typing import Any


class NonRecoverableError(Exception):
    """The operation has failed for good."""

    def __init__(self, *args: Any, causes: list[Any] | None = None) -> None:
        super().__init__(*args)
        self.causes = causes or []


class RecoverableError(Exception):
    """The operation has failed, and is tried again."""

    def __init__(self, message: Any = "", retry_after: float | None = None, causes: list[Any] | None = None) -> None:
        super().__init__(message or "")
        self.retry_after = retry_after
        self.causes = causes or []


class OperationRetry(RecoverableError):
    """The operation is not finished. It is run again even where failures are ignored."""


class MissingMember(AttributeError, NonRecoverableError):
    """A script has asked for a part of Cloudify's interface that Stackstep lacks. No retry would bring it."""


class Strict:
    """A part of ctx."""

    def __getattr__(self, name: str) -> Any:
        raise MissingMember(f"Stackstep's ctx has no '{name}' in {type(self).__name__}.")


class WriteConflict(Exception):
    """Another script changed the runtime property first. Unless this is caught, the script runs again."""


class NotGranted(NonRecoverableError):
    """The job may not do what it asked. No retry would help until an operator allows it."""
