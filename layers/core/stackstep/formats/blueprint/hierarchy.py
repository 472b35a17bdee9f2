"""Types and what they inherit."""

from stackstep.formats.blueprint.library import Library
from stackstep.formats.document import Place

_COMMON = ("derived_from", "description", "properties")
KINDS = {
    "node_types": ("node type", (*_COMMON, "interfaces")),
    "relationships": ("relationship type", (*_COMMON, "source_interfaces", "target_interfaces")),
    "data_types": ("data type", (*_COMMON, "version")),
}
Rules = dict[str, list[Place]]
"""Each property's declarations, the most derived first."""


def lineage(library: Library, section: str, name: str) -> dict[str, Place]:
    """A type after all its ancestors."""
    noun, keys = KINDS[section]
    found: dict[str, Place] = {}
    while True:
        found[name] = place = library.sections[section][name]
        place.entries(keys)
        if place["derived_from"].value is None:
            return dict(reversed(found.items()))
        name = library.resolve(section, place["derived_from"], noun)
        if name in found:
            raise place["derived_from"].error(
                f"Types derive from each other in a cycle: {' -> '.join([*found, name])}."
            )


def property_rules(types: dict[str, Place]) -> Rules:
    rules: Rules = {}
    for place in types.values():
        for name, rule in place["properties"].entries().items():
            rules[name] = [rule, *rules.get(name, ())]
    return rules
