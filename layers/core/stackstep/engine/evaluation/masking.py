"""Masks a stack's secrets and hidden inputs in what its scripts, resources and servers say."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from stackstep.model import masking
from stackstep.model.stack import Stack
from stackstep.store.stores import Stores

if TYPE_CHECKING:  # it brings in every type, which the signals function would import at each cold start
    from stackstep.engine.evaluation.scope import Scope

_KEPT_STACKS = 32
_patterns: dict[tuple[str, int], list[str]] = {}
"""Cached by stack and epoch, since Parameter Store answers only 40 requests a second."""


def mask(store: Stores, stack: Stack, text: str, also: Iterable[str] = ()) -> str:
    return masking.mask(text, masking.patterns_for(also) + patterns_of(store, stack))


def all_patterns(scope: "Scope") -> list[str]:
    """Patterns for the stack's secrets, for those that a scope has read, and for the generated ones that it has."""
    return masking.patterns_for([*scope.secrets.values(), *scope.generated, *scope.definition.hidden]) + patterns_of(
        scope.store, scope.stack
    )


def patterns_of(store: Stores, stack: Stack) -> list[str]:
    """Patterns for all secrets that the stack names. A script may print one that it was never given itself."""
    key = (stack.id, stack.epoch)
    if key not in _patterns:
        if len(_patterns) >= _KEPT_STACKS:
            _patterns.clear()
        definitions = [store.stacks.definition(stack.at(revision)) for revision in stack.with_secrets]
        names = {name for definition in definitions for name in definition.named["get_secret"]}
        hidden = [value for definition in definitions for value in definition.hidden]
        _patterns[key] = masking.patterns_for([*filter(None, map(store.secrets.get, names)), *hidden])
    return _patterns[key]
