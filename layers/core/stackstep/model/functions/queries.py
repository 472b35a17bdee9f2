"""yaql. It takes half a second to load, so that waits for a template that uses it."""

import collections.abc  # noqa: F401 (yaql uses it without importing it)
import functools
from typing import Any

from stackstep.model.functions.bounded import bounded
from stackstep.model.functions.values import EvaluationError, kind_of

_LIMITS = {"yaql.limitIterators": 20_000, "yaql.memoryQuota": 4_000_000, "yaql.convertSetsToLists": True}


@functools.cache
def _engine() -> tuple[Any, Any]:
    import yaql as library

    return library.YaqlFactory().create(options=_LIMITS), library.create_context()


def parse(expression: Any) -> Any:
    if not isinstance(expression, str):
        raise EvaluationError(f"The expression of yaql must be a string, not {kind_of(expression)}.")
    engine, _ = _engine()
    try:
        return engine(expression)
    except Exception as error:
        raise EvaluationError(f"This is not valid yaql: {error}") from None


def yaql(expression: Any, data: Any) -> Any:
    query = parse(expression)
    return bounded("The yaql expression", lambda: query.evaluate({"data": data}, _engine()[1].create_child_context()))
