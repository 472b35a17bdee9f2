"""Multiplies nodes into instances, and joins those by their relationships."""

import hashlib
import itertools
import string
from collections import defaultdict
from collections.abc import Iterator

from stackstep.formats.blueprint.nodes import Link, Nodes
from stackstep.formats.blueprint.scaling import Tree
from stackstep.formats.blueprint.standard_types import CONTAINED_IN
from stackstep.formats.document import Place
from stackstep.model import graph
from stackstep.model.definition import MAX_INSTANCES, Placement

MAX_LINKS = 200_000
_ID_CHARACTERS = string.ascii_lowercase + string.digits
Position = dict[str, int]
"""For a node or a group, and each one around it, which copy this is. Copies count from 1 across the stack."""


def place_instances(nodes: Nodes, tree: Tree, seed: str, section: Place) -> dict[str, Placement]:
    positions = _positions(tree, section)
    taken: set[str] = set()
    ids = {name: [_new_id(seed, name, position[name], taken) for position in positions[name]] for name in nodes.places}
    placements, link_count = {}, 0
    for name in nodes.places:
        ends = [list(_ends(name, link, positions, ids, tree)) for link in nodes.links[name]]
        link_count += sum(len(targets) for of_link in ends for targets in of_link)
        if link_count > MAX_LINKS:
            raise nodes.places[name].error(f"A stack can have at most {MAX_LINKS:,} links between instances.")
        host = nodes.hosts[name]
        for offset, position in enumerate(positions[name]):
            placements[ids[name][offset]] = Placement(
                id=ids[name][offset],
                node=name,
                index=position[name],
                host=ids[host][position[host] - 1] if host else None,
                targets=tuple(of_link[offset] for of_link in ends),
                copies={group: copy for group, copy in position.items() if group in tree.groups},
            )
    return placements


def _positions(tree: Tree, section: Place) -> dict[str, list[Position]]:
    positions: dict[str, list[Position]] = {}
    total = 0
    for name in graph.in_order({name: [parent] if parent else [] for name, parent in tree.parents.items()}):
        parent = tree.parents[name]
        around = positions[parent] if parent else [{}]
        count = len(around) * tree.counts[name]
        total += 0 if name in tree.groups else count
        if max(total, count) > MAX_INSTANCES:
            raise section.error(f"A stack can have at most {MAX_INSTANCES:,} instances.")
        outers = (outer for outer in around for _ in range(tree.counts[name]))
        positions[name] = [outer | {name: copy} for copy, outer in enumerate(outers, 1)]
    return positions


def _new_id(seed: str, node: str, index: int, taken: set[str]) -> str:
    """Cloudify's form of id, but the same each time that a stack is compiled."""
    digests = (hashlib.sha256(f"{seed}/{node}/{index}/{turn}".encode()).digest() for turn in itertools.count())
    candidates = (f"{node}_{''.join(_ID_CHARACTERS[byte % 36] for byte in digest[:6])}" for digest in digests)
    taken.add(found := next(candidate for candidate in candidates if candidate not in taken))
    return found


def _ends(
    source: str, link: Link, positions: dict[str, list[Position]], ids: dict[str, list[str]], tree: Tree
) -> Iterator[tuple[str, ...]]:
    """The targets of each of the source's instances. Links inside a scaling group stay within each copy."""
    sources, targets = positions[source], positions[link.target]
    shared = [
        name for name in (sources[0] if sources and targets else ()) if name in tree.groups and name in targets[0]
    ]
    if CONTAINED_IN in link.types:
        shared = [link.target]
    elif shared and link.to_one:
        raise link.place.error(f"all_to_one is not allowed between members of the scaling group {shared[-1]}.")
    by_copy: dict[int, list[str]] = defaultdict(list)
    for position, target in zip(targets, ids[link.target], strict=True):
        by_copy[position[shared[-1]] if shared else 0].append(target)
    ends = {copy: (min(found),) if link.to_one else tuple(found) for copy, found in by_copy.items()}
    for position in sources:
        yield ends.get(position[shared[-1]] if shared else 0, ())
