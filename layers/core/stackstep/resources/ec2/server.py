"""OS::Nova::Server and stackstep.nodes.Server, as an EC2 instance."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from stackstep.aws import joint_calls
from stackstep.aws.ec2 import INTERFACE, MACHINE, OWNER_TAG, VOLUME, Described, Kind, Machine, Refused, call, tags_of
from stackstep.model import drift, tags
from stackstep.model.drift import Difference
from stackstep.model.lifecycle import AWAIT_AGENT, START, STOP
from stackstep.model.private_state import PrivateState
from stackstep.resources import agents
from stackstep.resources.base import Done, Failed, Healable, ImportPreview, Outcome, ResourceInError, Suspendable
from stackstep.resources.ec2 import (
    attached_disks,
    boot_diagnostics,
    catalog,
    devices,
    disks,
    interface_changes,
    interface_limits,
    interfaces,
    launch,
    placement,
    server_drift,
    server_schema,
    waits,
)
from stackstep.resources.ec2.guest import review, tokens, user_data
from stackstep.resources.ec2.importing import ImportableObject
from stackstep.resources.ec2.lifecycle import Permissions
from stackstep.resources.ec2.networking import exposure, firewall, floating_ip, layout, outbound, preflight
from stackstep.resources.ec2.resource import patiently

_LAUNCHED_WITH = ("image", "snapshot", "subnet", "security-group", "key-pair", "network-interface", "volume")


class ServerState(PrivateState):
    tags: Sequence[str] = ()
    """The Nova tags that its properties set. Only these are ever removed."""
    must_restart: bool = False
    """A resize has stopped it."""
    is_stopped: bool = False
    """A workflow has stopped it, so that is no drift."""
    is_on_own_network: bool = False
    """So it may have an Elastic IP address to go out by."""


class Server(ImportableObject, Healable, Suspendable):
    schema = server_schema.SERVER
    kind = MACHINE
    id_prefix = "i"
    visible_within = 120
    permissions = Permissions(
        describe=["DescribeImages", "DescribeSecurityGroups", "DescribeAddresses", *placement.DESCRIBES],
        create=["RunInstances"],
        create_only_if={"": {"ec2:MetadataHttpTokens": "required"}, "AndNoRole": {"ec2:InstanceProfile": None}},
        change=[
            *("StartInstances", "StopInstances", "TerminateInstances", "GetConsoleOutput"),
            *("ModifyInstanceAttribute", "ModifyNetworkInterfaceAttribute", "AssociateAddress"),
        ],
        use={"RunInstances": _LAUNCHED_WITH},
    ).plus(
        interfaces.PERMISSIONS,
        interface_changes.PERMISSIONS,
        interface_limits.PERMISSIONS,
        attached_disks.PERMISSIONS,
        outbound.PERMISSIONS,
    )
    preflights = (preflight.check, review.preflight)
    spent_at_create = (*layout.MAPPING_KEYS, "security_groups", "availability_zone")
    restarted_by = ("flavor",)
    stable_attributes = ("first_address", "ip", "instance_name", "os_collect_config")
    queried = ("tags",)
    catalog_names = staticmethod(launch.catalog_names)
    _asked_tokens = ""
    """What this call's launch asked for. A refused launch leaves nothing on record."""

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        return {**super().operations(), START: cls.start, STOP: cls.stop}

    def create(self) -> Outcome:
        try:
            return super().create()
        except Refused as refusal:
            if (
                self.instance.physical_id
                or self._asked_tokens != tokens.OPTIONAL
                or not tokens.may_be_enforced(refusal)
            ):
                raise
        tokens.require_after_all(self.context)
        return self.context.later("another try at its launch, with tokens required")

    def request(self) -> dict[str, Any]:
        devices.choose(self.context)
        self._asked_tokens = tokens.for_launch(self.context)
        arguments = launch.request(self.context, self.tags(), user_data.for_launch(self.context), self._asked_tokens)
        interfaces.take_ports(self.context)
        self._set_nova_tags()
        if user_data.has_agent(self.context):  # it may poll before the create has ended
            agents.open_host(self.context)
        return arguments

    def finish_create(self, found: Machine) -> Outcome:
        if found.is_gone:
            return self.lost(found)
        exposure.tag_new(self.context, found)
        if found.state == "pending":
            return self.context.later(waits.machine(found, "run"))
        if user_data.has_agent(self.context):
            agents.open_host(self.context, found.id)
        has_interfaces = interfaces.attach_the_rest(self, found)
        if not (attached_disks.assemble(self, found, lambda: user_data.for_launch(self.context)) and has_interfaces):
            return self.context.later(
                f"{found.id} to have its {'disks' if has_interfaces else 'interfaces'}, and it is {found.state}"
            )
        return self._connected(found)

    def _connected(self, found: Machine) -> Outcome:
        """Once it has its interfaces, give those their groups and their floating addresses."""
        if not exposure.settle(self.context):
            return self.context.later("EC2 to show the tags of its new interfaces")
        if borrowed := interfaces.floating_addresses(self.context, found):
            interfaces.InterfaceState(self.instance).floating = dict(borrowed)
            self.context.save()
        for address, interface in borrowed:
            floating_ip.associate(self.context, address, interface, None)
            found = self.find() or found
        return self._settled(found)

    def read(self, found: Machine) -> dict[str, Any]:
        context, host_id = self.context, agents.AgentState(self.instance).host
        collector = agents.collector_settings(context.store, context.stack, host_id) if host_id else {}
        live = {"instance_name": found.id, "flavor": found.get("InstanceType"), **interfaces.addresses(context, found)}
        return live | {"name": self.name, "console_urls": {}, "os_collect_config": collector}

    def update(self, found: Machine) -> Outcome:
        is_rewired = "networks" in self.context.changed
        if is_rewired:  # before a resize, since the new flavor may take fewer interfaces
            interface_changes.detach_unwanted(self, found)
            found = self.require()
        if "flavor" in self.context.changed and not self._resize(found, self._look_up_flavor()):
            return self.context.later(waits.machine(found, "be resized"))
        if "tags" in self.context.changed:
            self._set_nova_tags()
        if is_rewired and not interfaces.attach_the_rest(self, found):
            return self.context.later(f"EC2 to show the new interfaces of {found.id} as attached")
        if is_rewired:
            exposure.tag_new(self.context, found)
        if "security_groups" in self.context.changed:
            for each in interfaces.own(self.context, found):
                firewall.set_groups(self.context, each, self.properties["security_groups"])
        return self._connected(found) if is_rewired else self._settled(found)

    def make_way(self) -> Outcome:
        found, meta = self.require(), self.instance.meta
        meta.unfinished = sorted({*meta.unfinished, "networks"})
        self.context.save()
        interface_changes.give_up(self, found, meta.gives_up)
        meta.gives_up = ()
        return Done()

    def compare(self, found: Machine) -> Iterator[Difference]:
        yield from drift.compare("state", self._wanted_state, found.state)
        yield from server_drift.differences(self.context, found)
        yield from tokens.differences(self.context, found)

    def repair_object(self, found: Machine) -> Outcome:
        context, groups = self.context, self.properties["security_groups"]
        if not self._resize(found, server_drift.flavor_of(context)):
            return context.later(waits.machine(found, "be resized"))
        if found.state != self._wanted_state:
            call("stop_instances" if found.state == "running" else "start_instances", InstanceIds=[found.id])
            return context.later(waits.machine(found, f"be {self._wanted_state}"))
        for interface in interfaces.own(context, found):
            if firewall.differences(context, interface, groups):
                firewall.set_groups(context, interface, groups)
            for difference in firewall.source_check_differences(context, interface):
                firewall.set_source_check(interface, difference.expected)
        for address, interface_id in interfaces.floating_addresses(self.context, found):
            floating_ip.take_back(context, address, interface_id)
        return self.finish_create(found)

    def preview_import(self) -> ImportPreview:
        name, warnings = self.instance.id, []
        if self.context.node.properties.get("user_data"):
            warnings.append(f"{name} has booted already, so its user_data does not run, and sends no signal.")
        if user_data.has_agent(self.context):
            command = f"stackstep agent-command -s {self.stack.name}"
            warnings.append(f"{name} needs the agent. To get the command that starts it: {command}")
        return super().preview_import()._replace(warnings=warnings)

    def parts_of(self, found: Machine) -> list[tuple[Kind, Described]]:
        """What EC2 deletes with it."""
        volumes = (each["VolumeId"] for each in found.disks.values() if each.get("DeleteOnTermination"))
        own = (each["NetworkInterfaceId"] for each in interfaces.own(self.context, found))
        return [
            *((VOLUME, VOLUME.require(each)) for each in volumes),
            *((INTERFACE, INTERFACE.require(each)) for each in own),
        ]

    def fixed_differences(self, found: Machine) -> Iterator[Difference]:
        return server_drift.fixed_differences(self.context, found)

    def register(self, found: Machine) -> None:
        attached_disks.DiskState(self.instance).has_its_disks = True
        devices.note_imported(self.context, found)
        self._look_up_flavor()
        self._set_nova_tags()
        self._spare_equipment(found)
        if user_data.has_agent(self.context):
            agents.open_host(self.context, found.id)

    def _spare_equipment(self, machine: Machine) -> None:
        """The stack's ports and volumes must outlive the machine, or a replacement would lose them unasked."""
        ports = {network["port"] for network in self.properties["networks"]}
        for interface in machine.interfaces:
            port, attachment = interface["NetworkInterfaceId"], interface["Attachment"]
            if port in ports and attachment.get("DeleteOnTermination") and self._is_ours(INTERFACE, port):
                change = {"AttachmentId": attachment["AttachmentId"], "DeleteOnTermination": False}
                call("modify_network_interface_attribute", NetworkInterfaceId=port, Attachment=change)
        mapped = {disk.volume for disk in disks.of(self.properties)}
        volumes = {device: each["VolumeId"] for device, each in machine.disks.items() if each["VolumeId"] in mapped}
        attached_disks.set_fates(machine, {key: False for key, each in volumes.items() if self._is_ours(VOLUME, each)})

    def _is_ours(self, kind: Kind, object_id: str) -> bool:
        return tags_of(kind.require(object_id)).get(OWNER_TAG) == self.ec2.deployment

    def check(self) -> Outcome:
        machine = self.require()
        if machine.state != "running":
            return Failed(self._describe_state(machine), "ResourceInError", can_heal=True)
        broken = (
            floating_ip.broken_association(*pair) for pair in interfaces.floating_addresses(self.context, machine)
        )
        return next(filter(None, broken), None) or attached_disks.missing(self.context, machine) or self.done(machine)

    def delete(self) -> Outcome:
        """Wait until it is terminated, since its ports and volumes are in use until then."""
        machine = self.find()
        if machine and not machine.is_gone:
            attached_disks.before_terminate(self.context, machine)
            MACHINE.remove(machine.id)
            machine = self.find() or machine
        is_over = machine.state == "terminated" if machine else not self.may_be_hidden
        if not is_over:
            return self.context.later(waits.machine(machine, "be terminated"))
        self.clean_up()
        return self.drop_record()

    def clean_up(self) -> None:
        state = interfaces.InterfaceState(self.instance)
        interfaces.give_back_floating(self.context, state.floating.items())
        if ServerState(self.instance).is_on_own_network:
            outbound.release_for_good(self.context, self.instance.physical_id)
        for interface_id in (each for each, is_own in state.leaving.items() if is_own):
            self.delete_part_with_id(INTERFACE, interface_id)
        self.delete_parts(INTERFACE)
        attached_disks.clean_up(self)

    @patiently
    def start(self) -> Outcome:
        machine = self.find()
        if machine is None and self.may_be_hidden:
            return self.context.later(waits.TO_SHOW)
        ServerState(self.instance).is_stopped = False
        if self._alive(machine).state == "stopped":
            joint_calls.ask("start_instances", machine.id, is_first_try=not self.instance.progress.waiting)
        return (
            self._settled(machine) if machine.state == "running" else self.context.later(waits.machine(machine, "run"))
        )

    @patiently
    def stop(self) -> Outcome:
        if self.context.action == "DELETE":  # terminating shuts it down too, and not every machine can be stopped
            return Done()
        machine = self.find()
        if machine is None or machine.is_gone:
            return self.context.later(waits.TO_SHOW) if machine is None and self.may_be_hidden else Done()
        ServerState(self.instance).is_stopped = True
        if machine.state == "running":
            joint_calls.ask("stop_instances", machine.id, is_first_try=not self.instance.progress.waiting)
        return self.done(machine) if machine.state == "stopped" else self.context.later(waits.machine(machine, "stop"))

    def suspend(self) -> Outcome:
        agents.mark_suspended(self.context, True)
        return self.stop()

    def resume(self) -> Outcome:
        agents.mark_suspended(self.context, False)
        return self.start()

    @patiently
    def heal(self) -> Outcome:
        started = self.start()
        return self.create() if isinstance(started, Done) and not self.context.node.external_id else started

    def revise(self, changes: dict[str, bool]) -> dict[str, bool]:
        """The update policies say whether a new flavor or new user data replaces the machine."""
        properties = self.properties
        if "flavor" in changes:
            changes["flavor"] = properties["flavor_update_policy"] == "REPLACE"
        if properties["user_data_update_policy"] == "IGNORE":
            changes.pop("user_data", None)
        if "networks" in changes:
            changes["networks"] = not interface_changes.keeps_first(self.context)
        elif any(
            floating_ip.displacement(self.context, each) for each in interfaces.InterfaceState(self.instance).floating
        ):
            changes["networks"] = False
        return changes

    def dry_run(self) -> None:
        launch.dry_run(self.context, self.tags())

    def query(self) -> dict[str, Any]:
        return {"tags": list(self.instance.tags)}

    def retain(self) -> Outcome:
        user_data.discard(self.context)
        return agents.close_host(self.context)

    def require(self) -> Machine:
        return self._alive(self.find())

    def lost(self, found: Machine | None) -> Outcome:
        reason = self._describe_state(found)
        boot_diagnostics.keep(self.context, {self.instance.id: self.instance.physical_id})
        super().lost(found)
        return Failed(reason, "ResourceInError")

    def drop_record(self) -> Done:
        exposure.clean_up(self.context)
        user_data.discard(self.context)
        return agents.close_host(self.context)

    def _settled(self, machine: Machine) -> Outcome:
        """Succeed once it has what its networks ask for. A machine loses its public address when it stops."""
        self.instance.meta.zone = machine.zone
        known = None if self.context.node.external_id else outbound.topology_of(self.context, machine.interfaces)
        if known and machine.state == "running":
            if not ServerState(self.instance).is_on_own_network:
                ServerState(self.instance).is_on_own_network = True
                self.context.save()
            outbound.settle(self.context, known, machine)
            for each in interfaces.own(self.context, machine):
                if not firewall.has_port_security(known, each["VpcId"], None):
                    firewall.set_source_check(each, False)
        return self.done(machine)

    def _alive(self, machine: Machine | None) -> Machine:
        if machine is None or machine.is_gone:
            raise ResourceInError(self._describe_state(machine))
        return machine

    def _describe_state(self, machine: Machine | None) -> str:
        if machine:
            return f"The machine {machine.id} is {machine.state}: {machine.state_reason or 'EC2 gives no reason'}"
        lost = self.instance.physical_id
        return f"The machine {lost} no longer exists." if lost else "The server has no machine. Install it first."

    def _set_nova_tags(self) -> None:
        wanted = sorted(tags.check_all(self.properties["tags"]))
        states = [ServerState(self.instance), *map(ServerState, self.instance.replaced)]
        earlier = [tag for state in states for tag in state.tags]
        self.context.retag(wanted, [tag for tag in earlier if tag not in wanted])
        ServerState(self.instance).tags = wanted

    @property
    def _wanted_state(self) -> str:
        return "stopped" if ServerState(self.instance).is_stopped or self.instance.is_suspended else "running"

    def _look_up_flavor(self) -> str:
        return catalog.look_up(self.context, "flavor", self.properties["flavor"], is_only=True)

    def _resize(self, machine: Machine, wanted: str) -> bool:
        """Take the next step, and say whether it is done. EC2 resizes only what is stopped."""
        state = ServerState(self.instance)
        if machine["InstanceType"] != wanted and machine.state == "running":
            state.must_restart = True
            self.context.save()
            call("stop_instances", InstanceIds=[machine.id])
        elif machine["InstanceType"] != wanted and machine.state == "stopped":
            call("modify_instance_attribute", InstanceId=machine.id, InstanceType={"Value": wanted})
        elif machine.state == "stopped" and state.must_restart:  # one that was stopped already stays so
            call("start_instances", InstanceIds=[machine.id])
        elif machine.state in ("running", "stopped"):
            state.must_restart = False
            return True
        return False


class Host(Server):
    schema = server_schema.HOST

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        return {**super().operations(), AWAIT_AGENT: cls.await_agent}

    def await_agent(self) -> Outcome:
        started = self.start()
        return agents.await_agent(self.context) if isinstance(started, Done) else started

    def interrupt(self) -> str:
        boot_diagnostics.keep_if_timed_out(self.context, {self.instance.id: self.instance.physical_id})
        return "its agent, and the server never polled"
