"""The errors of the Manager's API."""

from __future__ import annotations

from stackstep_scripting.errors import NotGranted


class CloudifyClientError(Exception):
    def __init__(self, message: str, status_code: int = -1, error_code: str | None = None) -> None:
        super().__init__(f"{status_code}: {message}" if status_code != -1 else message)
        self.message, self.status_code, self.error_code = message, status_code, error_code


class ForbiddenError(CloudifyClientError, NotGranted):
    """Unless the script catches it, the operation fails with no retry."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 403, "forbidden_error")
