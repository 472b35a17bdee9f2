"""OS::Heat::RandomString."""

import secrets
import string
from collections.abc import Mapping
from typing import Any

from stackstep.model.functions.conversions import SchemaError
from stackstep.model.lifecycle import CREATE, DELETE, Loss
from stackstep.model.losses import always
from stackstep.model.schema import Property, TypeSchema
from stackstep.resources.base import Done, ResourceType

_CLASSES = {
    "lettersdigits": string.ascii_letters + string.digits,
    "letters": string.ascii_letters,
    "lowercase": string.ascii_lowercase,
    "uppercase": string.ascii_uppercase,
    "digits": string.digits,
    "hexdigits": string.digits + "ABCDEF",
    "octdigits": string.octdigits,
}
_DEFAULT_CLASSES: list[dict[str, Any]] = [{"class": "lettersdigits", "min": 1}]


def _pools(properties: Mapping[str, Any]) -> list[tuple[str, int]]:
    """Sets of characters, each with how many must come from it."""
    classes = properties.get("character_classes")
    if old_style := properties.get("sequence"):
        classes = [*(classes or ()), {"class": old_style, "min": 1}]
    pools = [(_CLASSES[each["class"]], each["min"]) for each in (_DEFAULT_CLASSES if classes is None else classes)]
    pools += [(each["sequence"], each["min"]) for each in properties.get("character_sequences") or ()]
    if not all(characters for characters, _ in pools):
        raise SchemaError(("character_sequences",), "A sequence cannot be empty.")
    if sum(fewest for _, fewest in pools) > properties.get("length", 512):
        raise SchemaError(("length",), "It is less than the minimums add up to.")
    return pools or [(_CLASSES["lettersdigits"], 0)]


def _review(properties: Mapping[str, Any], stack_timeout: int | None) -> list[str]:
    _pools(properties)
    return []


_MIN = {"min": Property("integer", default=1, minimum=1, maximum=512)}
_CLASS = {"class": Property("string", default="lettersdigits", allowed=tuple(_CLASSES))}
_SEQUENCE = {"sequence": Property("string", required=True)}


class RandomString(ResourceType):
    schema = TypeSchema(
        "OS::Heat::RandomString",
        "A secure random string, which get_resource gives too.",
        properties={
            "length": Property("integer", "How many characters.", default=32, minimum=1, maximum=512),
            "character_classes": Property(
                "list",
                "Classes to draw from. Left out, it is letters and digits, even beside character_sequences.",
                items=Property("map", fields=_CLASS | _MIN),
            ),
            "character_sequences": Property(
                "list", "Characters to draw from.", items=Property("map", fields=_SEQUENCE | _MIN)
            ),
            "sequence": Property("string", "The old way to name one class.", allowed=tuple(_CLASSES)),
            "salt": Property("string", "Change it to get a new string."),
        },
        attributes={"value": "The string."},
        review=_review,
        loses=always(Loss.SECRET),
        secret_attribute="value",
    )
    immediate = (CREATE, DELETE)
    is_inert = True

    def create(self) -> Done:
        pools = _pools(self.properties)
        chosen = [secrets.choice(characters) for characters, fewest in pools for _ in range(fewest)]
        everything = sorted({character for characters, _ in pools for character in characters})
        chosen += [secrets.choice(everything) for _ in range(self.properties["length"] - len(chosen))]
        secrets.SystemRandom().shuffle(chosen)
        self.instance.physical_id = self.context.physical_name
        return Done({"value": "".join(chosen)})

    def reference(self) -> Any:
        return self.context.attributes.get("value")
