"""The EC2 tags that a resource's name and metadata, and its stack's tags, become."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stackstep.aws.ec2 import OWNER_TAG, Described, Kind, plain_tag
from stackstep.model import drift
from stackstep.model.drift import Difference, Remedy
from stackstep.model.functions import fingerprint
from stackstep.model.functions.conversions import SchemaError

MAX_METADATA_ENTRIES = 40  # EC2 takes 50 tags, and some are ours


_RESERVED = ("aws:", "stackstep:")
_MOST_OF_A_USERS = 44


def metadata_tags(metadata: Mapping[str, Any]) -> dict[str, str]:
    found = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    if len(found) > MAX_METADATA_ENTRIES:
        raise SchemaError(("metadata",), f"Entries become EC2 tags, so there can be at most {MAX_METADATA_ENTRIES}.")
    for key, value in found.items():
        if not 0 < len(key) <= 128 or len(value) > 256 or key.lower().startswith(_RESERVED):
            raise SchemaError(
                ("metadata", key),
                "This becomes an EC2 tag: its key has 1 to 128 characters and starts with neither 'aws:' nor"
                " 'stackstep:', and its value has at most 256.",
            )
    return found


def stack_tags(tags: Iterable[str], metadata: Collection[str] = ()) -> dict[str, str]:
    """`team=web` becomes the key team, and a tag without = a key with no value. A resource's metadata comes first."""
    pairs = (tag.partition("=") for tag in sorted(tags))
    found = {plain_tag(key).strip(): value.strip() for key, _, value in pairs}
    free = [key for key in found if key not in ("", "Name", *metadata) and not key.lower().startswith(_RESERVED)]
    return {key: found[key] for key in free[: _MOST_OF_A_USERS - len(metadata)]}


def mark(object_id: str, key: str, value: str | None) -> str:
    """Stands for one tag on one object, for as long as the tag has this value."""
    return fingerprint([object_id, key, value])


def is_users(key: str) -> bool:
    return key != "Name" and not key.lower().startswith(_RESERVED)


def differences(kind: Kind, found: Described, wanted: Mapping[str, str], metadata: Collection[str]) -> list[Difference]:
    """Tags that others have added are no drift. The engine may not set those that say whose an object is."""
    live, found_differences = kind.tags_of(found), []
    for key, value in wanted.items():
        name = f"metadata.{key}" if key in metadata else "name" if key == "Name" else f"tags.{key}"
        remedy = Remedy.NONE if key == OWNER_TAG else Remedy.IN_PLACE
        found_differences += drift.compare(name, kind.tag_value(value), live.get(key), remedy)
    return found_differences
