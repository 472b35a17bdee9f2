"""What each node was first called. Ids are derived from that name, so a move changes none of them."""

import functools
from collections.abc import Mapping

from msgspec import Struct

from stackstep.model.functions import fingerprint


class Origins(Struct, frozen=True, omit_defaults=True, dict=True):
    """A permutation of names. A name that a move has freed gets an origin that nothing else has."""

    by_name: dict[str, str] = {}

    def of(self, name: str) -> str:
        return self.by_name.get(name, name)

    def name_of(self, origin: str) -> str:
        return self._by_origin.get(origin, origin)

    def after(self, moves: Mapping[str, str]) -> "Origins":
        """`moves` gives each new name by its old one."""
        by_name = self.by_name | {new: self.of(old) for old, new in moves.items()}
        for freed in moves.keys() - set(moves.values()):
            last = moves[freed]
            while last in moves:
                last = moves[last]
            by_name[freed] = self.of(last)
        return Origins({name: origin for name, origin in by_name.items() if name != origin})

    def renames(self, later: "Origins") -> dict[str, str]:
        """For each name that differs under the later origins, that name."""
        found = {name: later.name_of(self.of(name)) for name in (*self.by_name, *later.by_name)}
        return {old: new for old, new in found.items() if old != new}

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.by_name) if self.by_name else ""

    @functools.cached_property
    def _by_origin(self) -> dict[str, str]:
        return {origin: name for name, origin in self.by_name.items()}
