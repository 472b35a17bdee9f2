"""Exit statuses, and the error that carries one."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    WORKFLOW_FAILED = 1
    BAD_INPUT = 2
    REFUSED = 3
    DETACHED = 130


class CommandError(Exception):
    def __init__(self, message: str, status: Exit = Exit.BAD_INPUT, http_status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.http_status = http_status
