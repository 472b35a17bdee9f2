"""Exit statuses, and the error that carries one."""

from collections.abc import Sequence
from enum import IntEnum

from stackstep.model.errors import Problem, StackstepError


class Exit(IntEnum):
    DONE = 0
    WORKFLOW_FAILED = 1
    BAD_INPUT = 2
    REFUSED = 3
    CHANGES = 4
    """Only from `plan --detailed-exitcode`."""
    DETACHED = 130


class CommandError(StackstepError):
    """A command's failure. One that the API refused carries the API's own `problems`."""

    def __init__(
        self,
        message: str,
        status: Exit = Exit.BAD_INPUT,
        http_status: int | None = None,
        *,
        code: str | None = None,
        problems: Sequence[Problem] = (),
    ) -> None:
        super().__init__(message, code=code or ("invalid_input" if status is Exit.BAD_INPUT else "refused"))
        self.status = status
        self.http_status = http_status
        self._problems = list(problems)

    @property
    def problems(self) -> list[Problem]:
        return self._problems or super().problems
