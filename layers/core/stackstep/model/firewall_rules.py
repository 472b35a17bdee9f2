"""A security group's rules, and how one is narrowed to private addresses."""

import ipaddress
from collections.abc import Iterable
from typing import Any, NamedTuple

from stackstep.model import ranges


class Rule(NamedTuple):
    is_egress: bool
    protocol: str
    low: int | None
    high: int | None
    peer: str
    """A range of addresses, or a group's id."""

    @property
    def names_a_group(self) -> bool:
        return "/" not in self.peer

    @property
    def fits_ec2(self) -> bool:
        """False if it names a group of which EC2 has only copies."""
        return not self.names_a_group or self.peer.startswith("sg-")

    @property
    def names_a_prefix_list(self) -> bool:
        return self.peer.startswith("pl-")

    @property
    def admits_strangers(self) -> bool:
        """Whether it may admit addresses on the internet."""
        if self.is_egress or self.names_a_group:
            return not self.is_egress and self.names_a_prefix_list
        peer = ipaddress.ip_network(self.peer)
        return isinstance(peer, ipaddress.IPv6Network) or not ranges.private_block(peer)

    def within(self, inside: Iterable[str]) -> set["Rule"]:
        """The part of a rule for a range that concerns private addresses, or those of the ranges `inside`."""
        if not self.admits_strangers:
            return {self}
        peer: Any = ipaddress.ip_network(self.peer)
        alike: list[Any] = [each for each in map(ipaddress.ip_network, inside) if each.version == peer.version]
        blocks = {(each.version == 4 and ranges.private_block(each)) or each for each in alike}
        shared = (block if block.subnet_of(peer) else peer for block in blocks if block.overlaps(peer))
        return {self._replace(peer=str(each)) for each in shared}


ALL_OUT = Rule(True, "-1", None, None, "0.0.0.0/0")
ALL_IN = Rule(False, "-1", None, None, "0.0.0.0/0")
