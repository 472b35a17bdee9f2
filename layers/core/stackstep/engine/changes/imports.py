"""Checks what a request would import, and says how it differs from the template and how it must be tagged."""

import collections
import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stackstep.aws.ec2 import (
    ADDRESS,
    LAUNCH_TAG,
    MACHINE,
    NETWORK_TAG,
    OWNER_TAG,
    STACK_TAG,
    Described,
    Machine,
    origin_tags,
    tags_of,
)
from stackstep.engine.changes import decide, preview
from stackstep.engine.cloud import Cloud
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.stacks.aws_tags import holders_by_token, token_in
from stackstep.model import drift, time_limit
from stackstep.model.definition import Definition
from stackstep.model.drift import Difference
from stackstep.model.equipment import Equipment
from stackstep.model.errors import Conflict, InvalidInput, StackstepError, unknown
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import Action, Change
from stackstep.model.references import lasting_names
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.base import Context, Importable, ImportPreview
from stackstep.resources.ec2 import disks
from stackstep.resources.ec2.devices import on_machine
from stackstep.resources.registry import TYPES
from stackstep.workflows.current_stack import CurrentStack
from stackstep.workflows.registry import workflow_of

_OTHER_OWNERS = {
    "aws:cloudformation:stack-name": "the CloudFormation stack",
    "aws:autoscaling:groupName": "the Auto Scaling group",
}
_MOST_IMPORTS = 100
_ROOT = "a"
"""The letter of the boot disk's device."""


class Takeover(NamedTuple):
    instance: str
    name: str
    """What `imports` may call that instance, even before the stack exists."""
    id: str
    differences: list[Difference]
    objects: list[str]
    """The ids of the object and of its parts."""
    tags: dict[str, str]
    """The tags that the caller must first put on those objects."""
    warnings: list[str]
    comes_with: str | None
    """The imported server or port that brings it, if the request did not name it."""


class Brought:
    """What imported servers bring: the machines' interfaces, addresses and volumes that the files give them.

    `asked` has the request's own imports, which are known to name instances that can be imported.
    """

    def __init__(self, current: CurrentStack, asked: Mapping[str, str], names: Mapping[str, str]) -> None:
        self.imports: dict[str, str] = {}
        """By instance, the id of each object that comes with the requested imports."""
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
            elif node.is_a(Trait.SERVER):
                # A wrong id finds nothing here. The server's own check reports it.
                for machine in MACHINE.search({"instance-id": object_id}):
                    if machine.id == object_id and not machine.is_gone:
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
        node = self._definition.node_of(server)
        mapped = on_machine(self._definition, node, node.properties, machine)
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


def review(cloud: Cloud, stack: Stack, current: CurrentStack, request: Request) -> list[Takeover]:
    """Raises if an import is refused. One that an earlier try has finished is left out."""
    if not request.imports:
        return []
    names = lasting_names(current.definition)
    request = replace(request, imports=_by_instance(current.definition, names, request.imports))
    imports = _pending(current, request)
    brought = Brought(current, request.imports, names)
    imports |= brought.imports
    if len(imports) > _MOST_IMPORTS:
        raise InvalidInput(f"At most {_MOST_IMPORTS} things can be imported at a time, with what servers bring.")
    records = {name: replace(current.instances[name].copy(), physical_id=each) for name, each in imports.items()}
    view = dataclasses.replace(current, instances={**current.instances, **records})
    scope = preview.PlanScope(cloud, stack.at(current.revision), view)
    scope.changes |= {name: Change(Action.CREATE) for name, record in view.instances.items() if not record.exists}
    scope.changes |= dict.fromkeys(imports, Change(Action.UPDATE))  # their ids are known, but not their attributes
    found = []
    for name, object_id in imports.items():
        try:
            found.append(_takeover(scope, records[name], {*request.imports.values(), *imports.values()}, brought))
        except StackstepError as error:
            refusal = Conflict if isinstance(error, Conflict) else InvalidInput
            raise refusal(scope.redactor().error(f"{name} cannot import {object_id}: {error}")) from None
    return found


def review_new(cloud: Cloud, stack: Stack, definition: Definition, request: Request) -> list[Takeover]:
    """Review the imports of a stack that is not stored yet."""
    records = {name: Instance.new(stack, definition, name) for name in definition.instances}
    return review(cloud, stack, CurrentStack(definition, records), request)


def completed(request: Request, takeovers: Sequence[Takeover]) -> Request:
    """The request as it runs: with the imports that its servers bring."""
    return replace(request, imports=request.imports | {each.instance: each.id for each in takeovers})


def removed_rules(cloud: Cloud, stack: Stack, current: CurrentStack, changes: dict[str, Change]) -> list[str]:
    """Warnings for the rules that an update removes from imported groups, because the template lacks them."""
    sentences = []
    for name in (name for name, change in changes.items() if change.action is Action.UPDATE):
        record = current.instances[name]
        if not (record.meta.imported_as and current.node_of(name).is_a(Trait.SECURITY_GROUP)):
            continue
        planned = preview.PlanScope(cloud, stack.at(current.revision), current)
        planned.changes = {other: change for other, change in changes.items() if other != name}
        before = Scope(cloud, stack.at(record.revision), current.instances, current.definition_of(name))
        if extra := sorted(_extra_rules(before, record) & _extra_rules(planned, record)):
            sentences.append(
                f"This removes rules from the imported group {name} that the template never had: {'; '.join(extra)}."
                " To keep them, add them to its rules."
            )
    return sentences


def _extra_rules(scope: Scope, record: Instance) -> set[str]:
    try:
        _, previewed = _preview(scope, record.copy())
    except StackstepError:  # the group is gone, or the update fails on the same error before it changes a rule
        return set()
    return {each.actual for each in previewed.differences if each.property == "rules" and each.expected is None}


def _preview(scope: Scope, record: Instance) -> tuple[Context, ImportPreview]:
    resource_type = scope.type_of(record.id)
    assert issubclass(resource_type, Importable)
    context, written, _ = decide.with_what_is_known(scope.context(record), resource_type)
    context.imported_id, context.written = record.physical_id, written
    return context, resource_type(context).preview_import()


def _by_instance(definition: Definition, names: dict[str, str], given: dict[str, str]) -> dict[str, str]:
    instances = {lasting: instance for instance, lasting in names.items()} | {instance: instance for instance in names}
    found: dict[str, str] = {}
    for name, object_id in given.items():
        count = len(definition.instances_by_node.get(name, ()))
        if name not in instances and count:
            raise InvalidInput(f"{name} has {count} instances. Name one, from {name}:1 to {name}:{count}.")
        if name not in instances:
            raise InvalidInput(unknown("instance to import as", name, list(names.values())))
        if found.setdefault(instances[name], object_id) != object_id:
            raise InvalidInput(f"{name} is given two ids to import.")
    return found


def _pending(current: CurrentStack, request: Request) -> dict[str, str]:
    imports, definition = request.imports, current.definition
    if imports and (request.rollback or workflow_of(request).phase is None):
        cause = "a rollback would delete what was imported" if request.rollback else "it is a part of the install"
        raise InvalidInput(f"An import cannot go with {'--rollback' if request.rollback else '--no-install'}: {cause}.")
    if len(imports) > _MOST_IMPORTS:
        raise InvalidInput(f"At most {_MOST_IMPORTS} things can be imported at a time.")
    if twice := [each for each, count in collections.Counter(imports.values()).items() if count > 1]:
        raise InvalidInput(f"{twice[0]} is to be imported twice.")
    for name, object_id in imports.items():
        node, record = definition.node_of(name), current.instances[name]
        if not node.is_a(Trait.IMPORTABLE) or node.external_id:
            kinds = ", ".join(sorted(kind for kind, each in TYPES.items() if issubclass(each, Importable)))
            raise InvalidInput(
                f"{name} is {'external' if node.external_id else node.type}. What can be imported is one of {kinds}."
                " To only use something, give external_id."
            )
        if record.holds_resource and record.physical_id != object_id:
            raise Conflict(f"{name} has {record.physical_id or 'something'} already. To let that go: stackstep forget")
    return {name: each for name, each in imports.items() if not current.instances[name].holds_resource}


def _takeover(scope: Scope, record: Instance, imported: set[str], brought: Brought) -> Takeover:
    time_limit.check()
    object_id = record.physical_id
    context, (found, parts, differences, warnings) = _preview(scope, record)
    if owner := _owner(scope.cloud, found):
        raise Conflict(f"It belongs to {owner}.")
    free = [each[kind.id_key] for kind, each in parts if not _owner(scope.cloud, each)]
    tags = {OWNER_TAG: scope.cloud.name, LAUNCH_TAG: record.meta.imported_as}
    redactor = scope.redactor()
    certain = (each for each in differences if each.property.partition(".")[0] not in context.unknown)
    warnings = [*_uncompared(context), *warnings, *brought.warnings.get(record.id, ())]
    return Takeover(
        record.id,
        brought.names[record.id],
        object_id,
        [drift.masked(each, redactor) for each in certain],
        [object_id, *(each for each in free if each not in imported)],
        tags | origin_tags(scope.stack.name, context.node.name),
        [*warnings, *_other_users(record.id, found, imported)],
        brought.comes_with.get(record.id),
    )


def _owner(cloud: Cloud, found: Described) -> str | None:
    """Who holds an object. One that has our tags and is in no record was retained, and is free."""
    tags = tags_of(found)
    if tags.get(OWNER_TAG, cloud.name) != cloud.name:
        return f"a stack of the deployment {tags[OWNER_TAG]}"
    holder = cloud.store.stacks.find(tags[STACK_TAG]) if STACK_TAG in tags else None
    instance = holders_by_token(cloud.store, holder).get(token_in(tags)) if holder else None
    if holder and instance:
        return f"{instance.id} of the stack {holder.name}. First: stackstep forget -s {holder.name} {instance.node}"
    if NETWORK_TAG in tags:
        return f"the network {tags[NETWORK_TAG]}"
    return next((f"{title} {tags[key]}" for key, title in _OTHER_OWNERS.items() if key in tags), None)


def _other_users(name: str, found: Described, imported: set[str]) -> list[str]:
    """A port, a volume or an address may serve a machine that is no part of the import."""
    holders = [found, found.get("Attachment", {}), *found.get("Attachments", ())]
    machines = sorted({each["InstanceId"] for each in holders if each.get("InstanceId")} - imported)
    return [
        f"{name} is attached to {each}, which is not imported. `down` deletes it all the same." for each in machines
    ]


def _uncompared(context: Context) -> list[str]:
    names = ", ".join(sorted(context.unknown - {"user_data"}))
    warning = (
        f"{context.instance.id} was not compared in {names}, since that depends on what is yet to be made."
        " After the import, see: stackstep drift"
    )
    return [warning] if names else []
