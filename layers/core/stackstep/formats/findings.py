"""The mistakes and warnings of one compilation. All are collected, so that a user can mend them in one go."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stackstep.model import time_limit
from stackstep.model.errors import InvalidInput, Problem
from stackstep.model.redaction import Redactor

MAX_MISTAKES = 100
MAX_WARNINGS = 200


class TemplateError(InvalidInput):
    """A file is wrong at a place that the message names."""

    code = "invalid_value"

    def __init__(
        self, cause: str, *, code: str | None = None, file: str = "", line: int | None = None, path: str = ""
    ) -> None:
        self.cause, self.file, self.line, self.path = cause, file, line, path
        super().__init__(": ".join(filter(None, (f"{file}:{line}" if line else file, path, cause))), code=code)

    @property
    def problems(self) -> list[Problem]:
        return [Problem(self.code, f"{self.path}: {self.cause}" if self.path else self.cause, self.file, self.line)]

    @property
    def parts(self) -> Sequence["TemplateError"]:
        return [self]


class Mistakes(TemplateError):
    """Several mistakes, reported as one error with a line for each."""

    def __init__(self, errors: Sequence[TemplateError]) -> None:
        super().__init__("\n".join(map(str, errors)), code=errors[0].code)
        self._errors = errors

    @property
    def problems(self) -> list[Problem]:
        return [problem for error in self._errors for problem in error.problems]

    @property
    def parts(self) -> Sequence[TemplateError]:
        return self._errors


class Written(NamedTuple):
    """A string in a document, or the content of a file that a document includes."""

    text: str
    file: str
    line: int
    spelling: str
    """The text as the file has it, from that line on."""


class Findings:
    def __init__(self) -> None:
        self.hidden: list[str] = []
        """Texts that no message may show."""
        self.faults = 0
        """How often a mistake was noted, counting repeats. Compare it before and after to see if a part was sound."""
        self.muted: set[str] = set()
        """The files that get no warnings, since they are not the user's to mend."""
        self.written: dict[int, Written] = {}
        """By the identity of each string in the documents. For the name in a get_file, it is that file's content."""
        self._mistakes: dict[str, TemplateError] = {}
        self._warnings: dict[str, TemplateError] = {}

    def hidden_besides(self, used: Sequence[str]) -> tuple[str, ...]:
        """The hidden texts that no input has as its value, such as a default that was overridden."""
        return tuple(sorted(set(self.hidden) - set(used)))

    def warn(self, warning: TemplateError) -> None:
        if warning.file not in self.muted:
            self._warnings.setdefault(str(warning), warning)

    def note(self, error: TemplateError) -> None:
        """Keep a mistake and go on. Past a limit it is raised instead, since going on could take without end."""
        self.faults += 1
        if error.code == "too_large" or len(self._mistakes) >= MAX_MISTAKES:
            raise error
        self._mistakes |= {str(part): part for part in error.parts}

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Skip the rest of the block at a mistake, and go on after it."""
        time_limit.check()  # each part of a file passes here
        try:
            yield
        except TemplateError as error:
            self.note(error)

    def stop_if_any(self) -> None:
        if self._mistakes:
            raise Mistakes(list(self._mistakes.values()))

    def refusal(self, last: TemplateError) -> TemplateError:
        """All mistakes, by file and line, and without hidden values."""
        errors = list((self._mistakes | {str(part): part for part in last.parts}).values())[:MAX_MISTAKES]
        files = list(dict.fromkeys(error.file for error in errors))
        errors = self._masked(sorted(errors, key=lambda error: (files.index(error.file), error.line or 0)))
        return Mistakes(errors) if errors[1:] else errors[0]

    def warnings(self) -> tuple[str, ...]:
        shown, more = list(self._warnings.values())[:MAX_WARNINGS], len(self._warnings) - MAX_WARNINGS
        return (
            *map(str, self._masked(shown, is_error=False)),
            *([f"There are {more:,} more warnings."] if more > 0 else []),
        )

    def _masked(self, found: list[TemplateError], *, is_error: bool = True) -> list[TemplateError]:
        redactor = Redactor(self.hidden)
        mask = redactor.error if is_error else redactor.message
        masked = ((mask(each.cause), each) for each in found)
        return [TemplateError(cause, code=e.code, file=e.file, line=e.line, path=e.path) for cause, e in masked]
