"""Finds what must happen before Converge, so that an address or a port can move in one update.

EC2 takes a later address from a port, and a later interface from a machine. A primary address goes only with its
interface, and a first interface only with its machine, so those holders are deleted first.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from msgspec.structs import replace

from stackstep.aws.ec2 import INTERFACE, Described
from stackstep.model import graph
from stackstep.model.lifecycle import DESTRUCTIVE, Action, Change, State, Way
from stackstep.model.traits import Trait
from stackstep.resources.base import Context
from stackstep.resources.ec2 import interface_limits
from stackstep.resources.ec2.interfaces import InterfaceState
from stackstep.resources.ec2.networking import holders, layout
from stackstep.resources.ec2.zones import later_interfaces
from stackstep.workflows.current_stack import CurrentStack

_MOVING = frozenset({"networks", "fixed_ips", "flavor", "floatingip_id", "floating_ip"})
"""An update in place of any other property asks for nothing new."""


class _Holder(NamedTuple):
    instance: str
    generation: str = ""
    """Set if it is a resource that a replacement has set aside."""


def may_be_needed(current: CurrentStack) -> bool:
    """A quick test, which spares most updates the preview that `with_ways` needs."""
    if current.keeps_healthy:
        return False
    if not current.batch and any(each.addresses for each in layout.of(current.definition.nodes).all_interfaces):
        return True
    return any(_may_move(current, name) for name in current.instances if current.is_due(name))


def _may_move(current: CurrentStack, name: str) -> bool:
    record, node, before = current.instances[name], current.latest_node_of(name), current.node_of(name)
    if not node.is_a(*holders.TAKERS):
        return False
    if any(node.properties.get(key) != before.properties.get(key) for key in holders.PROPERTIES if key != "flavor"):
        return True
    is_condemned = node.is_a(layout.PORT) and (record.must_reinstall or record.meta.is_unhealthy)
    return is_condemned or bool(record.meta.unfinished) or (bool(node.claims) and record.state is not State.STARTED)


def with_ways(
    context_of: Callable[[str], Context],
    known_parts: Callable[[Context, Any], Any],
    current: CurrentStack,
    changes: dict[str, Change],
    displaced: Collection[str],
    imports: Collection[str],
) -> dict[str, Change]:
    """The changes, each with how it makes way for the others. `displaced` are the instances that go first anyway."""
    if current.keeps_healthy:
        return changes
    requests = {
        name: _request(context_of(name), known_parts)
        for name, change in changes.items()
        if name not in imports and current.is_due(name) and _asks_anew(current, name, change)
    }
    finder = _Finder(current, changes, requests)
    finder.find(displaced)
    revised = {
        name: replace(
            changes.get(name, Change(Action.KEEP)),
            way=way,
            old_goes_first=name in changes and (changes[name].old_goes_first or _is_replaced_first(changes[name], way)),
        )
        for name, way in finder.ways.items()
    }
    return changes | revised


def _is_replaced_first(change: Change, way: Way) -> bool:
    return way.goes_first and change.action in (Action.REPLACE, Action.RESTORE)


def _asks_anew(current: CurrentStack, name: str, change: Change) -> bool:
    if change.action in (Action.KEEP, Action.DELETE):
        return False
    node = current.definition.node_of(name)
    is_moving = change.action is not Action.UPDATE or not _MOVING.isdisjoint(change.causes)
    return is_moving and node.is_a(*holders.TAKERS) and not node.external_id


def _request(context: Context, known_parts: Callable[[Context, Any], Any]) -> holders.Request:
    given = {key: value for key, value in context.node.properties.items() if key in holders.PROPERTIES}
    return holders.Request(context, known_parts(context, given))


class _Finder:
    def __init__(self, current: CurrentStack, changes: dict[str, Change], requests: dict[str, holders.Request]) -> None:
        self._current, self._changes, self._requests = current, changes, requests
        self.ways: dict[str, Way] = {}
        self._holders: dict[str, _Holder] = {}
        self._takers: set[str] = set()
        self._replaced_late: dict[str, tuple[str, str]] = {}
        """The servers that Converge deletes first anyway, each with a taker and what that takes."""
        for name, record in current.instances.items():
            for old in record.replaced:
                self._holders[holders.name_in_ec2(old.physical_id)] = _Holder(name, old.generation)
            if record.physical_id and current.node_of(name).is_a(layout.PORT, Trait.SERVER, *layout.BALANCERS):
                self._holders[holders.name_in_ec2(record.physical_id)] = _Holder(name)
        self._holders.pop("", None)

    def find(self, displaced: Collection[str]) -> None:
        staying = {
            name: record.physical_id
            for name, record in self._current.instances.items()
            if self._action(name) in (Action.KEEP, Action.UPDATE)
        }
        for breaches in (interface_limits.breaches, later_interfaces.breaches):
            for name, cause in breaches(self._requests, staying):
                self._note(name, obstacle=f"{name}: {cause}")
        for taker, address, other in holders.rivals(self._requests):
            self._refuse(taker, address, f"{other} takes it too")
        for taker, address, interface in holders.of_addresses(self._requests):
            self._free_address(taker, address, interface)
        ports = holders.interfaces({port for request in self._requests.values() for port in request.ports})
        for taker, request in self._requests.items():
            for port in request.ports:
                self._free_port(taker, ports.get(port, {}))
        self._free_floating_addresses()
        self._free_what_goes_first(displaced)
        self._avoid_deadlocks()

    def _free_address(self, taker: str, address: str, interface: Described) -> None:
        port = self._holders.get(interface[INTERFACE.id_key])
        balancer = self._holders.get(interface.get("Description", ""))
        holder = port or balancer or self._holders.get(holders.machine_of(interface))
        if holder is None:
            if self._is_settled:
                self._refuse(taker, address, f"{interface[INTERFACE.id_key]} has it, and is not this stack's")
        elif holder.instance == taker and not self._is_in_its_own_way(holder):
            return
        elif address != interface["PrivateIpAddress"] or not (port or balancer or holders.is_first(interface)):
            self._give_up(holder, taker, address)
        else:
            self._delete(holder, taker, address)

    def _is_in_its_own_way(self, holder: _Holder) -> bool:
        """Whether it must go before Converge, for the resource that replaces it."""
        change = self._changes[holder.instance]
        is_left_to_converge = not holder.generation and (change.old_goes_first or not change.is_certain)
        return self._is_doomed(holder) and not is_left_to_converge

    def _free_port(self, taker: str, interface: Described) -> None:
        server = self._holders.get(holders.machine_of(interface))
        if server is None or server == _Holder(taker) or (server.instance == taker and not self._is_doomed(server)):
            return
        free = self._delete if holders.is_first(interface) else self._give_up
        free(server, taker, interface[INTERFACE.id_key])

    def _free_floating_addresses(self) -> None:
        records = self._current.instances.items()
        servers = {address: name for name, record in records for address in InterfaceState(record).floating}
        for taker, request in self._requests.items():
            for address in request.floating:
                if servers.get(address, taker) != taker:
                    self._give_up(_Holder(servers[address]), taker, address)

    def _free_what_goes_first(self, displaced: Collection[str]) -> None:
        """EC2 deletes no interface that is attached. What is removed takes its removed dependants with it."""
        current, leftovers = self._current, set(self._current.leftovers)
        removed = [name for name, way in self.ways.items() if way.goes_first and name in leftovers]
        order = current.removal_order() if removed else {}
        for name in leftovers & set().union(*(graph.reachable(order, name) for name in removed)):
            if current.instances[name].exists:
                self._note(name, goes_first=True)
        ports = {
            port: holder
            for port, holder in self._holders.items()
            if port.startswith("eni-") and self._goes_first(holder, displaced)
        }
        for port, interface in holders.interfaces(ports).items():
            server = self._holders.get(holders.machine_of(interface))
            if server is None:
                continue
            if not ports[port].generation:
                self._note(ports[port].instance, goes_first=True)
            if holders.is_first(interface):
                self._delete(server, ports[port].instance, port, is_urgent=True)
            else:
                self._give_up(server, ports[port].instance, port)

    def _avoid_deadlocks(self) -> None:
        """Converge tries a launch before it deletes the old machine. That is better, unless it waits for a taker."""
        for name, (taker, thing) in self._replaced_late.items():
            awaited = graph.reachable(self._current.definition.prerequisites, name) - {name}
            if self._current.batch or not awaited.isdisjoint(self._takers):
                self._delete(_Holder(name), taker, thing, is_urgent=True)

    def _goes_first(self, holder: _Holder, displaced: Collection[str]) -> bool:
        name, way = holder.instance, self.ways.get(holder.instance, Way())
        if holder.generation:
            return holder.generation in way.discards
        change = self._changes.get(name, Change(Action.KEEP))
        is_early = change.old_goes_first or change.action is Action.REINSTALL or name in displaced
        return way.goes_first or (is_early and change.is_certain and not change.kept and self._current.is_due(name))

    def _give_up(self, holder: _Holder, taker: str, thing: str) -> None:
        name = holder.instance
        self._takers.add(taker)
        if holder.generation:
            self._delete(holder, taker, thing)
        elif self._action(name) is not Action.DELETE and (name not in self._changing or self._asks_for(name, thing)):
            self._refuse(taker, thing, f"{name} has it, and keeps it")
        elif self._is_retained(holder):
            self._refuse(taker, thing, f"{name} has it, and is retained")
        else:
            self._note(name, gives_up=(*self.ways.get(name, Way()).gives_up, thing))

    def _delete(self, holder: _Holder, taker: str, thing: str, *, is_urgent: bool = False) -> None:
        name, change = holder.instance, self._changes.get(holder.instance, Change(Action.KEEP))
        self._takers.add(taker)
        if not self._is_doomed(holder):
            self._refuse(taker, thing, f"{name} has it, and keeps it")
        elif self._is_retained(holder):
            self._refuse(taker, thing, f"{name} has it, and is retained")
        elif holder.generation:
            self._note(name, discards=(*self.ways.get(name, Way()).discards, holder.generation))
        elif group := self._group_left_short(name, taker):
            why = f"{name} has it, and would have to go out of turn, against the min_in_service of {group}"
            self._refuse(taker, thing, why)
        elif change.old_goes_first and self._current.node_of(name).is_a(Trait.SERVER) and not is_urgent:
            self._replaced_late[name] = (taker, thing)
        else:
            self._note(name, goes_first=True)

    def _group_left_short(self, holder: str, taker: str) -> str | None:
        """A rollout counts on its other members while one changes, in an update and in its rollback."""
        definition = self._current.definition
        if holder not in definition.instances or taker not in definition.instances:
            return None
        stack = layout.of(definition.nodes)
        ours, theirs = (stack.kept_in_service(definition.node_of(each)) for each in (holder, taker))
        return next((group for group, member in ours.items() if theirs.get(group, member) != member), None)

    def _is_doomed(self, holder: _Holder) -> bool:
        if holder.generation:
            return self._changes.get(holder.instance, Change(Action.KEEP)).restores != holder.generation
        return self._action(holder.instance) in DESTRUCTIVE

    def _is_retained(self, holder: _Holder) -> bool:
        return not holder.generation and self._changes.get(holder.instance, Change(Action.KEEP)).kept == "Retain"

    def _asks_for(self, name: str, thing: str) -> bool:
        return name in self._requests and self._requests[name].asks_for(thing)

    @functools.cached_property
    def _changing(self) -> set[str]:
        """Those whose addresses or interfaces may change, in this batch or in a later one."""
        return {name for name, change in self._changes.items() if _asks_anew(self._current, name, change)}

    @functools.cached_property
    def _is_settled(self) -> bool:
        """If not, an interface that no record names may still be the stack's."""
        records = (each for each in self._current.instances.values() if each.exists)
        has_aws_types = any(each.type.startswith("AWS::") for each in self._current.instances.values())
        return not has_aws_types and all(each.state is State.STARTED and not each.meta.unfinished for each in records)

    def _action(self, name: str) -> Action:
        return self._changes[name].action if name in self._changes else Action.KEEP

    def _refuse(self, taker: str, thing: str, why: str) -> None:
        self._note(taker, obstacle=f"{taker} needs '{thing}' to be free, but {why}. Take another, or free it first.")

    def _note(self, name: str, **facts: object) -> None:
        self.ways[name] = replace(self.ways.get(name, Way()), **facts)
