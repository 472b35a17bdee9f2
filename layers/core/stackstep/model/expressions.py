"""The expression tree that both formats compile to.

An expression is plain JSON in which `{"$call": name, "args": [...]}` stands for a function's result.
"""

from collections.abc import Callable, Iterable
from typing import Any

from stackstep.model.functions import PURE_FUNCTIONS, EvaluationError
from stackstep.model.functions.values import within_limits

CALL = "$call"
LITERAL = "literal"
IF = "if"
"""Only the chosen branch is evaluated. Without a third argument, a false one leaves its item or key out."""
FAILURE = "failure"
"""Stands for an output that names something which does not exist. Evaluating it raises its argument."""
OMITTED: Any = object()
UNKNOWN: Any = {CALL: "unknown", "args": []}
"""Stands for a parameter that has no value while a file is only being validated."""

_READING = ("get_resource", "get_attr")
Lookup = Callable[[str, list[Any]], Any]
"""Answers the functions that read the running stack, given a name and evaluated arguments."""


class UnknownValue(Exception):
    """In a plan: the value comes from an instance that the change has yet to make or update."""

    def __init__(self, *, will_differ: bool = False) -> None:
        self.will_differ = will_differ


def is_call(value: Any) -> bool:
    return isinstance(value, dict) and CALL in value


def literal(value: Any) -> Any:
    """An expression for the user's own data, which may happen to look like a call."""
    return {CALL: LITERAL, "args": [value]} if calls(value) else value


def call(name: str, *args: Any) -> Any:
    """Make a call expression or, if its arguments are constant and the function is pure, give its result."""
    expression = {CALL: name, "args": list(args)}
    return literal(constant(expression)) if is_constant(expression) else expression


def calls(expression: Any) -> list[tuple[str, Any]]:
    """The name and arguments of every call in an expression, outermost first."""
    found: list[tuple[str, Any]] = []
    _gather_calls((expression,), found)
    return found


def _gather_calls(items: Iterable[Any], found: list[tuple[str, Any]]) -> None:
    for item in items:
        if isinstance(item, list):
            _gather_calls(item, found)
        elif isinstance(item, dict) and CALL not in item:
            _gather_calls(item.values(), found)
        elif isinstance(item, dict):
            found.append((item[CALL], item.get("args")))
            if item[CALL] != LITERAL:
                _gather_calls((item.get("args"),), found)


def is_constant(expression: Any) -> bool:
    if not isinstance(expression, dict | list):  # most values are plain, and this is asked of each
        return True
    return all(name in (LITERAL, IF) or name in PURE_FUNCTIONS for name, _ in calls(expression))


def constant(expression: Any) -> Any:
    """The value of an expression for which `is_constant` holds."""
    return evaluate(expression, _no_lookup)


def evaluate(expression: Any, lookup: Lookup) -> Any:
    value = _evaluate(expression, lookup)
    return None if value is OMITTED else value


def _evaluate(expression: Any, lookup: Lookup) -> Any:
    if isinstance(expression, list):
        items = [_evaluate(item, lookup) for item in expression]
        return [value for value in items if value is not OMITTED]
    if not isinstance(expression, dict):
        return expression
    if CALL not in expression:
        values = {key: _evaluate(item, lookup) for key, item in expression.items()}
        return {key: value for key, value in values.items() if value is not OMITTED}
    name, given = expression[CALL], expression["args"]
    if name == LITERAL:
        return given[0]
    if name == IF:
        branch = 1 if evaluate(given[0], lookup) else 2
        return _evaluate(given[branch], lookup) if branch < len(given) else OMITTED
    if name == FAILURE:
        raise EvaluationError(given[0])
    args = [evaluate(argument, lookup) for argument in given]
    if name not in PURE_FUNCTIONS:
        return lookup(name, args)
    return PURE_FUNCTIONS[name](*(args if name in ("select", "pick") else within_limits(args)))


def nodes_in(expression: Any) -> list[str]:
    """The nodes whose ids or attributes it reads, as far as it names them outright."""
    reading = (args[0] for name, args in calls(expression) if name.startswith(_READING))
    return [node for node in reading if isinstance(node, str)]


def with_nodes(expression: Any, rename: Callable[[str], str]) -> Any:
    """A copy that reads other nodes."""
    if isinstance(expression, list):
        return [with_nodes(item, rename) for item in expression]
    if not isinstance(expression, dict) or expression.get(CALL) == LITERAL:
        return expression
    found = {key: with_nodes(item, rename) for key, item in expression.items()}
    if is_call(found) and found[CALL].startswith(_READING) and isinstance(found["args"][0], str):
        found["args"][0] = rename(found["args"][0])
    return found


def failure_in(expression: Any) -> str | None:
    """The error of an output that has one in place of a value."""
    return expression["args"][0] if is_call(expression) and expression[CALL] == FAILURE else None


def is_unknown(expression: Any) -> bool:
    """Whether it needs a parameter that was left out because a file is only being validated."""
    return any(name == UNKNOWN[CALL] for name, _ in calls(expression))


def _no_lookup(name: str, args: list[Any]) -> Any:
    raise ValueError(f"{name} is not constant")
