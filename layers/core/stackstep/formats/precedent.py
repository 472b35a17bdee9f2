"""Says whether a stack already has a property that cannot be done as written, and so may keep it."""

import collections
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from stackstep.formats.sources import Sources, Target
from stackstep.model.schema import UNMET, Nodes, Path, Remark

Review = Callable[[Nodes], Iterable[Remark]]


class Precedent:
    def __init__(self, sources: Sources, target: Target | None) -> None:
        self._is_checked_later = sources.is_checked_later
        self._before: Nodes = target.previous.nodes if target and target.previous else {}
        self._remarks = functools.cache(self._review_before)

    def excuses(self, review: Review, remark: Remark, nodes: Nodes) -> bool:
        """A resource may keep the value that it has. A new member of a group may follow the other members."""
        if self._is_checked_later:
            return True
        earlier = self._remarks(review).get(_kind_of(remark), {})
        if remark.node not in self._before:
            return bool(earlier)
        return _value_at(nodes[remark.node].properties, remark.path) in earlier.get(remark.node, ())

    def _review_before(self, review: Review) -> dict[tuple[str, ...], dict[str, list[Any]]]:
        """By kind of remark and by node, the values that the stack has now."""
        found: dict[tuple[str, ...], dict[str, list[Any]]] = collections.defaultdict(dict)
        for remark in review(self._before) if self._before else ():
            if remark.code == UNMET:
                value = _value_at(self._before[remark.node].properties, remark.path)
                found[_kind_of(remark)].setdefault(remark.node, []).append(value)
        return found


def _kind_of(remark: Remark) -> tuple[str, ...]:
    """Neither a member's number nor a place in a list counts."""
    family = re.sub(r"/\d+(?=/|$)", "/*", remark.node)
    return (family, remark.message, *(step for step in remark.path if isinstance(step, str)))


def _value_at(value: Any, path: Path) -> Any:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):  # a function gives the rest
            break
    return value
