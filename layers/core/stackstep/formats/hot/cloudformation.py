"""Templates in CloudFormation's format. They are given HOT's keys, and the HOT compiler does the rest."""

from collections.abc import Callable, Mapping

from stackstep.formats.document import Place
from stackstep.formats.hot.versions import CLOUDFORMATION_VERSIONS
from stackstep.model.errors import unknown

_SECTIONS = {
    **dict.fromkeys(CLOUDFORMATION_VERSIONS, "heat_template_version"),
    **{name: name.lower() for name in ("Description", "Mappings", "Parameters", "Resources", "Outputs")},
}
_RESOURCE_KEYS = {
    **{name: name.lower() for name in ("Type", "Properties", "Metadata", "Description")},
    "DependsOn": "depends_on",
    "DeletionPolicy": "deletion_policy",
    "UpdatePolicy": "update_policy",
}
_OUTPUT_KEYS = {"Value": "value", "Description": "description"}
_PARAMETER_KEYS = {"NoEcho": "hidden", **{name: name.lower() for name in ("Type", "Default", "Description", "Label")}}
_PARAMETER_TYPES = {
    "CommaDelimitedList": "comma_delimited_list",
    **{name: name.lower() for name in ("String", "Number", "Json", "Boolean")},
}
_BOUNDS = {"range": {"MinValue": "min", "MaxValue": "max"}, "length": {"MinLength": "min", "MaxLength": "max"}}
_CHOICES = {"AllowedValues": "allowed_values", "AllowedPattern": "allowed_pattern"}
_CONSTRAINT_KEYS = (*_BOUNDS["range"], *_BOUNDS["length"], *_CHOICES, "ConstraintDescription")


def as_hot(root: Place) -> Place:
    """The template with HOT's keys. One that has them already is returned as it is."""
    marker = next((key for key in CLOUDFORMATION_VERSIONS if key in root), None)
    if marker is None or "heat_template_version" in root:
        return root
    if root[marker].value != CLOUDFORMATION_VERSIONS[marker]:
        raise root[marker].error(unknown("template version", root[marker].value, [CLOUDFORMATION_VERSIONS[marker]]))
    has_conditions = marker == "AWSTemplateFormatVersion"
    condition = {"Condition": "condition"} if has_conditions else {}
    sections = _renamed(root, _SECTIONS | ({"Conditions": "conditions"} if has_conditions else {}), "section")
    entry_readers: dict[str, Callable[[Place], Place]] = {
        "parameters": _parameter,
        "resources": lambda place: place.rebuilt(_renamed(place, _RESOURCE_KEYS | condition)),
        "outputs": lambda place: place.rebuilt(_renamed(place, _OUTPUT_KEYS | condition)),
    }
    for name, read in entry_readers.items():
        if name in sections:
            entries = {}
            for key, place in sections[name].entries().items():
                with place.findings.noting():
                    entries[key] = read(place)
            sections[name] = sections[name].rebuilt(entries)
    root.findings.stop_if_any()
    return root.rebuilt(sections | {"heat_template_version": root[marker]})


def _renamed(place: Place, keys: Mapping[str, str], noun: str = "key") -> dict[str, Place]:
    return {keys[name]: child for name, child in place.entries(keys, noun).items()}


def _parameter(place: Place) -> Place:
    given, kind = place.entries((*_PARAMETER_KEYS, *_CONSTRAINT_KEYS)), place["Type"]
    if kind.string() not in _PARAMETER_TYPES:
        raise kind.error(unknown("parameter type", kind.value, _PARAMETER_TYPES), "unknown_type")

    def among(keys: Mapping[str, str]) -> dict[str, Place]:
        return {keys[name]: child for name, child in given.items() if name in keys}

    rules = {name: place.rebuilt(among(keys)) for name, keys in _BOUNDS.items() if among(keys)}
    described = among({"ConstraintDescription": "description"})
    constraints = [place.rebuilt({name: rule, **described}).value for name, rule in (rules | among(_CHOICES)).items()]
    return place.rebuilt(
        among(_PARAMETER_KEYS)
        | {
            "type": kind.holding(_PARAMETER_TYPES[kind.value]),
            "constraints": place["Constraints"].holding(constraints),
        }
    )
