"""Whether one template can stand in for another. Heat calls the first a provider, and the second its facade."""

from collections.abc import Iterator

from stackstep.formats.document import Place


def mismatches(kind: str, facade: Place, provider: Place) -> Iterator[str]:
    """What keeps the provider from standing in, in Heat's words. `kind` is the type that both are mapped to."""
    expected, offered = facade["parameters"].entries(), provider["parameters"].entries()
    for name, place in expected.items():
        if name not in offered and place["default"].value is None:
            yield f"Required property {name} for facade {kind} missing in provider"
        elif name in offered and place["type"].value != offered[name]["type"].value:
            types = f"facade {kind} ({place['type'].value}) and provider ({offered[name]['type'].value})"
            yield f"Property {name} type mismatch between {types}"
    for name, place in offered.items():
        if name not in expected and place["default"].value is None:
            yield f"Provider requires property {name} unknown in facade {kind}"
    for name in facade["outputs"].entries():
        if name not in provider["outputs"]:
            yield f"Attribute {name} for facade {kind} missing in provider"
