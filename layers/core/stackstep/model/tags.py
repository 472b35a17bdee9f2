"""Tags, by Nova's rules."""

from collections.abc import Sequence

from stackstep.model.errors import InvalidInput
from stackstep.model.text import shorten

MAX_TAGS = 50
MAX_LENGTH = 60


def check(tag: str) -> str:
    if not 0 < len(tag) <= MAX_LENGTH or "/" in tag or "," in tag:
        raise InvalidInput(
            f"'{shorten(tag, 100)}' is not a tag: a tag has 1 to {MAX_LENGTH} characters, and no '/' or ','."
        )
    return tag


def check_all(tags: Sequence[str]) -> list[str]:
    if len(tags) > MAX_TAGS:
        raise InvalidInput(f"There can be at most {MAX_TAGS} tags, not {len(tags)}.")
    return sorted({check(tag) for tag in tags})
