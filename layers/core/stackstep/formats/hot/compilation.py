"""What a template and all those nested in it share while they are compiled."""

from dataclasses import dataclass, field
from typing import Any

from stackstep.formats import document
from stackstep.formats.document import Place
from stackstep.formats.hot.environment import Environment, beside
from stackstep.formats.sources import Sources, Target
from stackstep.model.definition import MAX_INSTANCES, Node
from stackstep.model.functions import weight
from stackstep.model.schema import Catalog, TypeSchema

DEFAULT_TIMEOUT = 3600
MAX_COPIED_VALUES = 2_000_000


@dataclass
class Compilation:
    sources: Sources
    catalog: Catalog
    target: Target | None
    environment: Environment
    warnings: list[str]
    nodes: dict[str, Node] = field(default_factory=dict)
    origins: dict[str, tuple[TypeSchema, Place]] = field(default_factory=dict)
    """Each node's type, and where it is declared."""
    hidden: list[str] = field(default_factory=list)
    _documents: dict[str, Place] = field(default_factory=dict)
    _copied: int = 0

    @property
    def timeout(self) -> int:
        return (self.target and self.target.timeout) or DEFAULT_TIMEOUT

    def add(self, node: Node, schema: TypeSchema, place: Place) -> None:
        self.nodes[node.name], self.origins[node.name] = node, (schema, place)
        if len(self.nodes) > MAX_INSTANCES:
            raise place.error(f"A stack can have at most {MAX_INSTANCES:,} resources, counting nested ones.")

    def read(self, asker: str, name: str, place: Place) -> tuple[str, bytes]:
        """A file that another names, and the name that it was found under."""
        for candidate in dict.fromkeys((beside(asker, name), name)):
            if (content := self.sources.read(candidate)) is not None:
                return candidate, content
        raise place.error(f"The file '{name}' was not found. Files come with the template; URLs are not fetched.")

    def load(self, asker: str, name: str, place: Place) -> tuple[str, Place]:
        found, content = self.read(asker, name, place)
        if found not in self._documents:
            self._documents[found] = document.load(found, content, self.warnings)
        return found, self._documents[found]

    def copy(self, value: Any, place: Place) -> Any:
        """Count what is copied, since groups and nesting multiply it."""
        self._copied += weight(value)
        if self._copied > MAX_COPIED_VALUES:
            raise place.error(f"Functions and groups copy more than {MAX_COPIED_VALUES:,} values in all.")
        return value
