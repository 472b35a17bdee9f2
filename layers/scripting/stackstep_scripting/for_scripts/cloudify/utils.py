"""What scripts most often take from Cloudify's module of this name."""

from __future__ import annotations

import secrets
import string
import traceback
from types import TracebackType


def id_generator(size: int = 6, chars: str = string.ascii_uppercase + string.digits) -> str:
    return "".join(secrets.choice(chars) for _ in range(size))


def exception_to_error_cause(exception: BaseException, frames: TracebackType | None) -> dict[str, str]:
    shown = "".join(traceback.format_exception(type(exception), exception, frames))
    return {"message": str(exception), "traceback": shown, "type": type(exception).__name__}
