"""Finds what an imported server brings: the machine's interfaces, addresses and volumes that the files give it."""

import shlex
from collections.abc import Mapping, Sequence

from stackstep.aws.ec2 import ADDRESS, MACHINE, NETWORK_TAG, Machine, tags_of
from stackstep.model.equipment import Equipment
from stackstep.model.errors import Conflict, InvalidInput
from stackstep.model.traits import Trait
from stackstep.resources.ec2 import disks
from stackstep.workflows.current_stack import CurrentStack

_ROOT = "a"
"""The letter of the boot disk's device."""


class Brought:
    def __init__(self, current: CurrentStack, asked: Mapping[str, str], names: Mapping[str, str]) -> None:
        """`asked` are the request's own imports. They are known to name instances that can be imported."""
        self.imports: dict[str, str] = {}
        """By instance, the id of what it takes over beside those."""
        self.names = names
        """By instance, what a user may call it."""
        self.comes_with: dict[str, str] = {}
        self.warnings: dict[str, list[str]] = {}
        self._definition, self._equipment = current.definition, Equipment(current.definition)
        records = (current.instances[name] for name in current.definition.instances)
        self._ids = {record.id: record.physical_id for record in records if record.holds_resource} | dict(asked)
        self._taken = set(self._ids.values())
        for name, object_id in asked.items():
            node = self._definition.node_of(name)
            if node.is_a(Trait.PORT):
                self._bring_addresses(name, name, {None: [object_id]})
            elif node.is_a(Trait.SERVER) and (machine := _machine(object_id)):
                self._bring_interfaces(name, machine)
                self._bring_volumes(name, machine)

    def _bring_interfaces(self, server: str, machine: Machine) -> None:
        places = {each["Attachment"]["DeviceIndex"]: each["NetworkInterfaceId"] for each in machine.interfaces}
        ports = self._equipment.ports(server)
        for port, index in ports.items():
            if index is None:
                continue
            if index not in places:
                lack = f"{machine.id} has no interface {index} for {port}. `drift --repair` attaches that."
                self.warnings.setdefault(server, []).append(lack)
            elif port not in self._ids:
                self._take(port, places[index], server)
            elif self._ids[port] != places[index]:
                raise Conflict(
                    f"{server} cannot import {machine.id}: its interface {index} is {places[index]}, but {port} is"
                    f" {self._ids[port]}. Forget {port} if the stack has it, and leave it out of --import."
                )
        unplaced = [port for port, index in ports.items() if index is None]
        self._match(server, unplaced, {each: f"interface {index}" for index, each in places.items()})
        attached = [port for port in ports if self._ids.get(port) in places.values()]
        for port in attached:
            self._bring_addresses(server, port, {None: [self._ids[port]]})
        by_place: dict[int | None, list[str]] = {index: [each] for index, each in places.items()}
        self._bring_addresses(server, server, by_place | {None: list(places.values())})

    def _bring_addresses(self, importer: str, holder: str, interfaces: Mapping[int | None, list[str]]) -> None:
        """`interfaces` has, by an address's place in the networks, those that the address may lead to."""
        wanted = self._equipment.addresses(holder)
        for place, ids in interfaces.items():
            if names := [name for name, index in wanted.items() if index == place and name not in self._ids]:
                found = ADDRESS.search({"network-interface-id": ids})
                floating = (each for each in found if NETWORK_TAG not in tags_of(each))  # the others only go out
                self._match(importer, names, {each["AllocationId"]: each["PublicIp"] for each in floating})

    def _bring_volumes(self, server: str, machine: Machine) -> None:
        mapped = disks.of(self._definition.node_of(server).properties)
        letters = dict.fromkeys(self._equipment.mapped_volumes(server), "")
        for disk in mapped:
            named = self._equipment.named(server, disk.volume, Trait.VOLUME)
            letters |= dict.fromkeys(named, disks.letter_of(disk.device) or _ROOT)
        for volume, attachment in self._equipment.attached_volumes(server).items():
            letters[volume] = disks.letter_of(self._definition.node_of(attachment).properties.get("mountpoint"))
        devices = {disks.letter_of(device): device for device in machine.disks}
        for volume, letter in letters.items():
            device = machine["RootDeviceName"] if letter == _ROOT else devices.get(letter) if letter else None
            found = machine.disks.get(device or "", {}).get("VolumeId")
            if found and volume not in self._ids and found not in self._taken:
                self._take(volume, found, server)
        # The server's own mappings make disks too, and may name volumes that are not the stack's.
        own = {disks.letter_of(disk.device) for disk in mapped if disk.device}
        spare = {
            disk["VolumeId"]: device
            for device, disk in machine.disks.items()
            if device != machine["RootDeviceName"] and disks.letter_of(device) not in own
        }
        unplaced = [volume for volume in letters if volume not in self._ids]
        self._match(server, unplaced, spare, is_misplaced=any(letters[volume] for volume in unplaced))

    def _match(
        self, importer: str, names: Sequence[str], offered: Mapping[str, str], *, is_misplaced: bool = False
    ) -> None:
        """Pair instances with objects if there is only one way. `offered` describes each object."""
        names = [name for name in names if name not in self._ids]
        free = [each for each in offered if each not in self._taken]
        if not (names and free):
            return
        if len(names) == len(free) == 1 and not is_misplaced:
            self._take(names[0], free[0], importer)
            return
        importer, names = self.names[importer], [self.names[name] for name in names]
        described = ", ".join(f"{each} ({offered[each]})" for each in free)
        flags = " ".join(f"--import {shlex.quote(f'{name}={each}')}" for name, each in zip(names, free, strict=False))
        raise InvalidInput(
            f"{importer} has {described}, and nothing says which is {' or '.join(names)}. Say so, as in: {flags}"
            "  To have a new one made instead, add its resource after the import."
        )

    def _take(self, name: str, object_id: str, importer: str) -> None:
        if object_id in self._taken:
            raise InvalidInput(f"{importer} has {object_id} in the place of {name}, but that is another instance's.")
        self.imports[name] = self._ids[name] = object_id
        self.comes_with[name] = self.names[importer]
        self._taken.add(object_id)


def _machine(object_id: str) -> Machine | None:
    """None for a wrong id, which the server's own check reports."""
    found = MACHINE.search({"instance-id": object_id})
    return next((each for each in found if each.id == object_id and not each.is_gone), None)
