"""Cloudify's labels: keys with any number of values, by which stacks are found."""

from collections.abc import Iterable, Mapping, Sequence

from stackstep.model.errors import InvalidInput

PARENT = "csys-obj-parent"
MAX_VALUES = 100
MAX_LENGTH = 256
Labels = Mapping[str, Sequence[str]]


def gathered(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    """Values by key, without repeats. As in Cloudify, a key is in lower case."""
    unique = dict.fromkeys((key.lower(), value) for key, value in pairs)
    if len(unique) > MAX_VALUES or not all(0 < len(part) <= MAX_LENGTH for pair in unique for part in pair):
        raise InvalidInput(
            f"A stack can have {MAX_VALUES} labels, with keys and values of 1 to {MAX_LENGTH} characters."
        )
    found: dict[str, tuple[str, ...]] = {}
    for key, value in unique:
        found[key] = (*found.get(key, ()), value)
    return found


def pairs_of(labels: Labels) -> list[tuple[str, str]]:
    return [(key, value) for key, values in labels.items() for value in values]


def has(labels: Labels, wanted: str) -> bool:
    """Whether the labels have KEY, or KEY=VALUE."""
    key, equals, value = wanted.partition("=")
    return key.lower() in labels and (not equals or value in labels[key.lower()])
