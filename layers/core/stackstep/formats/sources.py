"""What a compiler is given, and its limits. It reads files only through this, never from a path or a URL of its own."""

import dataclasses
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from stackstep.formats.document import Place
from stackstep.formats.findings import Findings, TemplateError
from stackstep.model.definition import Definition
from stackstep.model.errors import unknown
from stackstep.model.functions import weight
from stackstep.model.functions.values import MAX_VALUES
from stackstep.model.labels import Labels
from stackstep.model.lookups import Objection
from stackstep.model.origins import Origins
from stackstep.model.plugins import Plugin
from stackstep.model.schema import Nodes

ReadFile = Callable[[str], bytes | None]


def no_files(path: str) -> bytes | None:
    return None


class Registry:
    """The plugins and blueprints that were added to a deployment. This one has none."""

    def plugins(self, name: str) -> list[Plugin]:
        """The versions of a plugin, in the order in which to prefer them."""
        return []

    def plugin_yaml(self, plugin: Plugin) -> bytes:
        raise LookupError(plugin)

    def blueprint(self, name: str) -> bytes | None:
        """A blueprint's folder as an archive."""
        return None


class EarlierRequest(NamedTuple):
    """The environments of an earlier request, which a PATCH keeps. Merge strategies do not reach across requests."""

    environments: tuple[tuple[str, str], ...]
    cleared: tuple[str, ...] = ()
    """Those of its parameters that a later request cleared."""


@dataclass(frozen=True)
class Sources:
    name: str
    """The main file's name, for messages."""
    content: bytes | str
    read: ReadFile = no_files
    """Gives the content of another file, by the name that the main file uses for it."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    environments: tuple[tuple[str, bytes | str], ...] = ()
    """Heat environments as (name, content). Later ones win."""
    pack: Callable[[], bytes] | None = None
    """Gives the main file's whole folder as an archive, for scripts to run in."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The files that were sent with it. Unused ones are kept too, since a later PATCH may use them."""
    earlier: tuple[EarlierRequest, ...] = ()
    input_places: Mapping[str, Place] = field(default_factory=dict)
    """Where inputs stand in the files that they were read from, for messages."""
    fetches: bool = False
    """`read` fetches URLs. A file from one may then name only others, and none of the user's own."""
    registry: Registry = field(default_factory=Registry)
    labels: Labels = field(default_factory=dict)
    """Labels for a blueprint's stack, beside those that the blueprint gives."""
    hidden_inputs: Collection[str] = ()
    """Inputs to treat as hidden, though the blueprint does not say so."""
    is_checked_later: bool = False
    """A later compilation knows the stack, and refuses what cannot be done as written. This one only warns."""

    def input_place(self, name: str, findings: Findings) -> Place | None:
        place = self.input_places.get(name)
        return place and replace(place, source=dataclasses.replace(place.source, findings=findings))


@dataclass(frozen=True)
class Target:
    """The stack that a file is compiled for. Without one, inputs may be missing."""

    id: str
    name: str
    timeout: int | None = None
    previous: Definition | None = None
    """What the stack is now, if this is an update."""
    references: Mapping[str, str] = field(default_factory=dict)
    """Its instances by their physical ids, by which a group's removal policy may name them."""
    reference_of: Callable[[str], Any] = lambda instance: None
    """What get_resource gives for one of its instances now. A removal policy may name that too."""
    region: str = ""
    unsound: Collection[str] = ()
    """Its instances that are marked unhealthy or not installed. A group that shrinks drops their members first."""
    zones: Callable[[], Sequence[str]] = tuple
    """Gives the names of the region's zones. Few files ask for them."""
    lookups: Callable[[Nodes], Objection] | None = None
    """Gives the check of names that parameters' custom constraints ask for."""
    more_members: Mapping[str, int] = field(default_factory=dict)
    """By group, how many members a rollout needs beyond its size."""

    @property
    def origins(self) -> Origins:
        return self.previous.origins if self.previous else Origins()


class Copier:
    """Limits how much a compiler copies. Values that each use the one before twice would grow exponentially."""

    def __init__(self, culprits: str) -> None:
        self._culprits = culprits
        self._copied = 0

    def __call__(self, value: Any, place: Place) -> Any:
        self._copied += weight(value)
        if self._copied > MAX_VALUES:
            raise place.error(f"{self._culprits} copy more than {MAX_VALUES:,} values in all.", "too_large")
        return value


def is_url(name: str) -> bool:
    return name.lower().startswith(("https://", "http://"))


def inside(path: str) -> str | None:
    """A relative path in its shortest form, or None if it leaves its folder."""
    normal = posixpath.normpath(path)
    return None if normal.startswith(("/", "../")) or normal == ".." else normal


def undeclared(noun: str, name: str, declared: Collection[str], place: Place) -> TemplateError:
    """The mistake of giving a value that the file does not take. `noun` has its article."""
    # With no space after its colon, YAML reads a name and a value as one name, and the value may be secret.
    shown, colon, _ = name.partition(":")
    hint = (
        f"Put a space after the colon that follows {shown}."
        if colon and shown in declared
        else unknown(noun.split()[1], name, declared)
    )
    cause = f"A value was given for {noun} that is not declared. {hint}"
    return replace(place, path=() if colon else place.path).error(cause, "unknown_name")
