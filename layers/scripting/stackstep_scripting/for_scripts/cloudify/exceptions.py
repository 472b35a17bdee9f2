"""The exceptions that decide whether an operation is retried."""

from stackstep_scripting.errors import NonRecoverableError, OperationRetry, RecoverableError

__all__ = ["HttpException", "NonRecoverableError", "OperationRetry", "RecoverableError"]


class HttpException(NonRecoverableError):
    def __init__(self, url: str, code: int, message: str) -> None:
        super().__init__(f"{code} ({url}) : {message}")
        self.url, self.code, self.message = url, code, message
