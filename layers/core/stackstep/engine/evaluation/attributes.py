"""Evaluates Cloudify's get_attribute functions: which instance is meant, and where its value comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stackstep.model.definition import Placement
from stackstep.model.errors import unknown
from stackstep.model.expressions import call
from stackstep.model.functions import EvaluationError, select
from stackstep.model.references import instance_meant

if TYPE_CHECKING:
    from stackstep.engine.evaluation.scope import Scope

Bound = tuple[str, ...]
"""The instances that an expression is about: none, one, or the two ends of a relationship."""


class Attributes:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._definition = scope.definition
        self._reading: list[str] = []

    def look_up(self, bound: Bound, function: str, args: list[Any]) -> Any:
        match function, args:
            case "get_attribute", [node, *path]:
                return self._values([self._the_one(node, bound)], path)[0]
            case "get_attribute_of", [instances, *path]:
                return self._values(instances, path)
            case "get_attributes_list", [node, *path]:
                return self._values([placement.id for placement in self._all(node)], path)
            case "get_attributes_dict", [node, *wanted]:
                ids = [placement.id for placement in self._all(node)]
                paths = [each if isinstance(each, list) else [each] for each in wanted]
                columns = {".".join(map(str, path)): self._values(ids, path) for path in paths}
                return {id_: {name: values[row] for name, values in columns.items()} for row, id_ in enumerate(ids)}
        raise EvaluationError(f"There is no function {function}.")

    def _all(self, node: Any) -> list[Placement]:
        if str(node) not in self._definition.nodes:
            raise EvaluationError(unknown("node", node, self._definition.nodes))
        return self._definition.instances_by_node[str(node)]

    def _the_one(self, node: Any, bound: Bound) -> str:
        everyone = self._all(node)
        if meant := instance_meant(self._definition, str(node), bound):
            return meant
        raise EvaluationError(
            f"get_attribute cannot choose among the {len(everyone)} instances of {node}. Use get_attributes_list."
        )

    def _values(self, instance_ids: Sequence[str], path: list[Any]) -> list[Any]:
        scope, name = self._scope, str(path[0])
        written = scope.written(instance_ids, name)
        unwritten = [each for each in instance_ids if each not in written and self._definition.node_of(each).builtin]
        scope.read_ahead(unwritten)
        values = (written[each].value if each in written else self._fallback(each, name) for each in instance_ids)
        return [select(value, path[1:], None) for value in values]

    def _fallback(self, instance_id: str, name: str) -> Any:
        facts = {"node_instance_id": instance_id, "node_instance_index": self._definition.instances[instance_id].index}
        if name == "resource_id" and self._definition.node_of(instance_id).builtin:
            return self._scope.evaluate(call("get_resource", instance_id))
        value = self._scope.attributes(instance_id, name).get(name)
        if value is not None or name in facts:
            return facts.get(name, value)
        key = f"{instance_id}.{name}"
        if key in self._reading or len(self._reading) > 20:
            raise EvaluationError(f"Attributes refer to each other in a cycle: {' -> '.join([*self._reading, key])}.")
        self._reading.append(key)
        try:
            return self._scope.evaluate(self._definition.node_of(instance_id).properties.get(name), (instance_id,))
        finally:
            self._reading.pop()
