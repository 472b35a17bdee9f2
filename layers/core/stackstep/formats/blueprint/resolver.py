"""Inputs and node properties. They may refer to each other, so each is built when it is first wanted."""

import functools
import json
from collections.abc import Callable
from typing import Any

from stackstep.formats import document
from stackstep.formats.blueprint.functions import Functions
from stackstep.formats.blueprint.library import Library, lineage, property_rules
from stackstep.formats.blueprint.openstack import credentials, declarations
from stackstep.formats.blueprint.values import ABSENT, SIMPLE_TYPES, Layer, Values
from stackstep.formats.document import Place
from stackstep.formats.findings import TemplateError
from stackstep.formats.sources import Sources, Target, undeclared
from stackstep.model import expressions
from stackstep.model.errors import near_miss, unknown
from stackstep.model.redaction import MASK, texts_in
from stackstep.model.schema import Catalog, TypeSchema

_MAX_CHAIN = 40


class Resolver:
    def __init__(self, library: Library, sources: Sources, catalog: Catalog, target: Target | None) -> None:
        self.library = library
        self.functions = Functions(
            library, target, sources.labels, self.input_value, self._property_path, self._check_attribute
        )
        self._sources = sources
        self._given = sources.inputs
        self.catalog = catalog
        self._target = target
        self._built: dict[str, Any] = {}
        self._building: list[str] = []
        self._unneeded = credentials.unneeded_inputs(library) - self._given.keys()
        self.types_of = functools.cache(self._types_of)
        self._rules_of = functools.cache(lambda node: property_rules(self.types_of(node)))

    def shown_inputs(self, root: Place) -> tuple[dict[str, str], tuple[str, ...]]:
        """Return every input as text with hidden ones masked, and the hidden values."""
        declared = self.library.sections["inputs"]
        for name in self._given:
            if name not in declared:
                place = self._sources.input_place(name, root.findings) or root["inputs"]
                root.findings.note(undeclared("an input", name, declared, place))
        shown: dict[str, str] = {}
        hidden: list[str] = []
        for name, rule in declared.items():
            value = self.input_value(name, rule)
            if name in self._unneeded and value == expressions.UNKNOWN:
                continue
            shown[name] = value if isinstance(value, str) else json.dumps(value)
            if self._is_hidden(name):
                default = rule["default"].value
                reads_another = isinstance(default, dict) and any(key.startswith("get_") for key in default)
                root.findings.hidden += texts_in([self._given.get(name), None if reads_another else default])
                shown[name] = MASK
                hidden += texts_in(expressions.constant(value)) if expressions.is_constant(value) else []
        root.findings.hidden += hidden
        return shown, tuple(hidden)

    def input_value(self, name: str, place: Place) -> Any:
        return self._once(f"the input {name}", place, lambda: self._build_input(name))

    def properties(self, node: str) -> dict[str, Any]:
        place = self.library.sections["node_templates"][node]
        given = place["properties"].entries()
        built = {name: self._property(node, name, given.get(name, place)) for name in self._rules_of(node) | given}
        return {name: value for name, value in built.items() if value is not ABSENT}

    def builtin_of(self, node: str) -> TypeSchema | None:
        return next((self.catalog[name] for name in self.types_of(node) if name in self.catalog), None)

    def _check_attribute(self, node: str, path: list[Any], place: Place) -> list[Any]:
        """An AWS resource has only the attributes of its schema, unless scripts may give it more."""
        template, types = self.library.sections["node_templates"][node], self.types_of(node)
        schema, name = self.builtin_of(node), path[0]
        interfaces = (one for each in (template, *types.values()) for one in each["interfaces"].entries().values())
        if schema and schema.aws and not any(each.value for each in interfaces):
            own = {*(schema.attributes or ()), "resource_id", "node_instance_id", "node_instance_index"}
            if name not in {*own, *self._rules_of(node), *template["properties"].entries()}:
                cause = unknown(f"attribute of {schema.name}", name, own)
                raise place.error(f"It reads the node '{node}'. {cause}", "unknown_name")
        return declarations.attribute_path(types, path)

    def _types_of(self, node: str) -> dict[str, Place]:
        place = self.library.sections["node_templates"][node]["type"]
        types = lineage(self.library, "node_types", self.library.resolve("node_types", place, "node type"))
        if refusal := declarations.refusal_of(types):
            raise place.error(refusal, "unsupported")
        return types

    def _build_input(self, name: str) -> Any:
        rule = self.library.sections["inputs"][name]
        origin = self._sources.input_place(name, rule.findings) or rule
        # A value is read as if it stood in the blueprint, and keeps its own file and line for messages.
        self.library.adopt(origin, rule)
        given = [Layer(origin.holding(self._as_declared(rule, self._given[name])))] if name in self._given else []
        if not given and "default" not in rule and rule["required"].value is not False:
            is_needed = self._target and name not in self._unneeded
            if is_needed and not near_miss(name, self._given.keys() - self.library.sections["inputs"].keys()):
                raise rule.error(f"The input '{name}' has no default and was given no value.", "missing_value")
            given = [Layer(rule.holding(expressions.UNKNOWN), is_compiled=True)]
        values = Values(self.library, self.functions.compile, is_hidden=self._is_hidden(name))
        value = values.build([rule], given, rule, name)
        return None if value is ABSENT else value

    def _is_hidden(self, name: str) -> bool:
        return bool(self.library.sections["inputs"][name]["hidden"].value) or name in self._sources.hidden_inputs

    def _as_declared(self, rule: Place, given: Any) -> Any:
        """A command line has only text, which is read as YAML where the type or the default calls for that."""
        kind, default = rule["type"].string(""), rule["default"].value
        wants_text = SIMPLE_TYPES.get(kind) in ((object,), (str,)) if kind else isinstance(default, str | None)
        if wants_text or not isinstance(given, str):
            return given
        try:
            parsed = document.load("an input", given).value
        except TemplateError:
            return given
        return given if isinstance(parsed, str) or not given else parsed

    def _property(self, node: str, name: str, place: Place) -> Any:
        return self._once(f"{node}.{name}", place, lambda: self._build_property(node, name, place))

    def _build_property(self, node: str, name: str, asker: Place) -> Any:
        template = self.library.sections["node_templates"][node]
        given, rules, builtin = template["properties"], self._rules_of(node), self.builtin_of(node)
        compile_here = functools.partial(self.functions.compile, roles={"SELF": node})
        if name not in rules:
            declared = {**rules, **(builtin.properties or {} if builtin else {})}
            if name not in declared and not (builtin and builtin.properties is None):
                raise asker.error(unknown(f"property of {node}", name, declared), "unknown_property")
            if name in given:
                return compile_here(given[name])
            return builtin.properties[name].default if builtin and builtin.properties else None
        is_external = name != "use_external_resource" and given["use_external_resource"].value is True
        values = Values(self.library, compile_here, waive_required=is_external)
        return values.build(rules[name], [Layer(given[name])] if name in given else [], given, name)

    def _property_path(self, node: str, path: list[Any], place: Place) -> Any:
        if not isinstance(node, str):
            raise place.error("get_property needs a node that is known before the stack runs.")
        name, *rest = path
        if f"{node}.{name}" in self._building and rest and all(isinstance(key, str | int) for key in rest):
            # One part of a property may use another.
            given = self.library.sections["node_templates"][node]["properties"][name]
            sources = [given, *(rule["default"] for rule in self._rules_of(node).get(name, ()))]
            parts = [each.at(rest) for each in sources if each.at(rest).value is not None]
            if parts:
                key = ".".join(map(str, [node, *path]))
                return self._once(key, place, lambda: self.functions.compile(parts[0], {"SELF": node}))
        value = self._property(node, name, place)
        value = None if value is ABSENT else value
        # Follow the path through the known part of the value now. The rest is followed at run time.
        while rest and isinstance(value, dict) and not expressions.is_call(value) and str(rest[0]) in value:
            value = value[str(rest.pop(0))]
        return expressions.call("pick", value, rest, f"The property {name} of {node}") if rest else value

    def _once(self, key: str, place: Place, build: Callable[[], Any]) -> Any:
        if key in self._building:
            chain = [*self._building[self._building.index(key) :], key]
            raise place.error(f"Values refer to each other in a cycle: {' -> '.join(chain)}.", "cycle")
        if len(self._building) > _MAX_CHAIN:
            raise place.error(f"More than {_MAX_CHAIN} values each refer to the next.", "too_large")
        if key not in self._built:
            self._building.append(key)
            try:
                self._built[key] = build()
            except TemplateError as error:
                place.findings.note(error)
                self._built[key] = expressions.UNKNOWN
            self._building.pop()
        return self._built[key]
