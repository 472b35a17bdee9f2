"""The exceptions that decide whether an operation is retried."""

from stackstep_scripting.errors import NonRecoverableError, OperationRetry, RecoverableError

__all__ = ["NonRecoverableError", "OperationRetry", "RecoverableError"]
