"""EC2 in memory. Unlike moto, it refuses what is in use, and a machine shows its new state only at the second look."""

import collections
import itertools
import time
from types import SimpleNamespace

from stackstep.aws.ec2 import tag_list
from tests.support.fake_aws import error

NEW_FOR_SECONDS = 8
_SUBNET = {"SubnetId": "subnet-0123456789abcdef0", "VpcId": "vpc-1", "AvailabilityZone": "us-east-1a"}


def tags_in(request):
    return {tag["Key"]: tag["Value"] for tag in request["TagSpecifications"][0]["Tags"]}


def marks(found):
    """The tags that an object is searched by."""
    return found.tags.get("stackstep:launch"), found.tags.get("stackstep:stack")


class Objects(dict):
    def __missing__(self, name):
        raise error("InvalidId.NotFound")


class FakeEc2:
    def __init__(self):
        self.machines = {}
        self.objects = Objects()
        self.refuses = lambda tags: False
        self.hides = lambda: False
        """Says whether a description leaves out something that is new."""
        self.has_hidden = False
        self._born = {}
        self._made_with = {}
        self._ever_with = collections.defaultdict(set)
        """The objects that have had each mark or holder, so that a search among thousands is quick."""
        self._numbers = itertools.count()

    @property
    def alive(self):
        return [machine for machine in self.machines.values() if machine.states[-1] != "terminated"]

    def picture(self):
        """What exists and what it holds, by the names of the nodes."""

        def node(name):
            return (self.machines.get(name) or self.objects[name]).tags["stackstep:node"]

        machines = [
            (node(m.id), m.launch["ImageId"], m.flavor, m.states[-1], sorted(map(node, m.holds))) for m in self.alive
        ]
        # A repeated request may make a second address. If EC2 hides it at the create, it stays until the delete.
        made = sorted((o for o in self.objects.values() if not o.is_own), key=lambda o: bool(o.holder))
        counted = {o.tags["stackstep:launch"] if o.id.startswith("eipalloc") else o.id: o for o in made}
        shown = counted.values() if self.has_hidden else made
        return sorted(machines), sorted((node(o.id), node(o.holder) if o.holder else "") for o in shown)

    # Machines

    def run_instances(self, **request):
        if request.get("DryRun"):
            raise error("DryRunOperation")
        tags, name = self._admit(request), f"i-{request.get('ClientToken') or next(self._numbers)}"
        if name not in self.machines:
            self._born[name] = time.time()
            ports = [each["NetworkInterfaceId"] for each in request.get("NetworkInterfaces", ())]
            if any(self.objects[port].holder for port in ports):
                raise error("InvalidNetworkInterface.InUse")
            states, holds = ["pending", "pending", "running"], [*ports, *request.get("SecurityGroupIds", ())]
            self.machines[name] = SimpleNamespace(
                id=name, states=states, tags=tags, launch=request, flavor=request["InstanceType"], holds=holds
            )
            for port in ports or [self._make("eni", request, is_own=True)]:
                self._hold(port, name, "InvalidNetworkInterface.InUse")
        return {"Instances": [self._describe(name)]}

    def describe_instances(self, **request):
        wanted = request.get("InstanceIds") or request["Filters"][0]["Values"]
        names = [name for name in wanted if name in self.machines]
        names = names or [name for name, each in self.machines.items() if wanted[0] in marks(each)]
        return {"Reservations": [{"Instances": [self._describe(name)]} for name in filter(self._shows, names)]}

    def start_instances(self, **request):
        for name in request["InstanceIds"]:
            self.machines[name].states = ["pending", "running"]

    def stop_instances(self, **request):
        for name in request["InstanceIds"]:
            self.machines[name].states = ["stopping", "stopped"]

    def terminate_instances(self, **request):
        machine = self.machines[request["InstanceIds"][0]]
        machine.states, machine.holds = ["shutting-down", "terminated"], []
        for each in self._held_by(machine.id):
            each.holder = None
            if each.is_own:
                self._remove(each.id)

    def modify_instance_attribute(self, **request):
        machine = self.machines[request["InstanceId"]]
        if machine.states != ["stopped"] or self.refuses(machine.tags):
            raise error("InvalidParameterCombination")
        machine.flavor = request["InstanceType"]["Value"]

    def modify_network_interface_attribute(self, **request):
        self.machines[self.objects[request["NetworkInterfaceId"]].holder].holds = [
            g for g in request["Groups"] if g != "sg-0"
        ]

    def get_console_output(self, **request):
        return {"Output": "Kernel panic"}

    def _describe(self, name):
        machine = self.machines[name]
        return {
            "InstanceId": name,
            "Tags": tag_list(machine.tags),
            "InstanceType": machine.flavor,
            "State": {"Name": machine.states.pop(0) if len(machine.states) > 1 else machine.states[0]},
            "Placement": _SUBNET,
            "StateReason": {"Message": "Server.InternalError"},
            "NetworkInterfaces": [self._view(each) for each in self._held_by(name) if each.id.startswith("eni")],
        }

    # What they come with

    def describe_subnets(self, **request):
        return {"Subnets": [_SUBNET]}

    def describe_images(self, **request):
        disk = {"DeviceName": "/dev/xvda", "Ebs": {"SnapshotId": "snap-1", "VolumeSize": 8}}
        return {"Images": [{"RootDeviceName": "/dev/xvda", "BlockDeviceMappings": [disk]}]}

    def describe_instance_type_offerings(self, **request):
        return {"InstanceTypeOfferings": [{"Location": f"us-east-1{letter}"} for letter in "abcdef"]}

    def describe_security_groups(self, **request):
        is_default = request["Filters"][0]["Values"] == ["default"]
        return {"SecurityGroups": [{"GroupId": "sg-0"}] if is_default else self._find(request)}

    def describe_network_interfaces(self, **request):
        return dict.fromkeys(("NetworkInterfaces", "Volumes", "Addresses"), self._find(request))

    def create_security_group(self, **request):
        if any(each.tags == tags_in(request) for each in self.objects.values()):
            raise error("InvalidGroup.Duplicate")
        return {"GroupId": self._make("sg", request)}

    def create_network_interface(self, **request):
        return {"NetworkInterfaceId": self._make("eni", request)}

    def create_volume(self, **request):
        return {"VolumeId": self._make("vol", request)}

    def allocate_address(self, **request):
        return {"AllocationId": self._make("eipalloc", request)}

    def attach_volume(self, **request):
        self._hold(request["VolumeId"], request["InstanceId"], "VolumeInUse")

    def associate_address(self, **request):
        self._hold(request["AllocationId"], request["NetworkInterfaceId"], "Resource.AlreadyAssociated")

    def detach_volume(self, **request):
        self.objects[request["VolumeId"]].holder = None

    def disassociate_address(self, **request):
        """Each association has an id of its own, so a late request cannot undo a newer one."""
        address, holder = request["AssociationId"].split(":")
        if self.objects[address].holder != holder:
            raise error("InvalidAssociationID.NotFound")
        self.objects[address].holder = None

    def delete_volume(self, **request):
        [name] = request.values()
        if self.objects[name].holder or any(name in machine.holds for machine in self.alive):
            raise error("DependencyViolation")
        self._remove(name)

    def create_tags(self, **request):
        for name in request["Resources"]:
            if found := self.machines.get(name) or self.objects.get(name):
                found.tags = found.tags | {tag["Key"]: tag["Value"] for tag in request["Tags"]}
            if name in self.objects:
                self._note(found)

    def authorize_security_group_ingress(self, **request):
        pass

    def describe_vpc_block_public_access_options(self):
        return {"VpcBlockPublicAccessOptions": {"InternetGatewayBlockMode": "off"}}

    def __getattr__(self, name):
        """There is nothing of any other kind."""
        if not name.startswith("describe_"):
            raise AttributeError(name)
        return lambda **request: collections.defaultdict(list)

    describe_volumes = describe_addresses = describe_network_interfaces
    delete_security_group = delete_network_interface = release_address = delete_volume
    authorize_security_group_egress = authorize_security_group_ingress

    def _shows(self, name):
        is_hidden = time.time() < self._born.get(name, 0) + NEW_FOR_SECONDS and bool(self.hides())
        self.has_hidden |= is_hidden
        return not is_hidden

    def _admit(self, request):
        if self.refuses(tags := tags_in(request)):
            raise error("InstanceLimitExceeded")
        return tags

    def _make(self, kind, request, is_own=False):
        if made := not is_own and self._made_with.get(request.get("ClientToken")):
            return made
        name, tags = f"{kind}-{next(self._numbers) + 1}", tags_in(request) if is_own else self._admit(request)
        self.objects[name] = SimpleNamespace(id=name, tags=tags, holder=None, is_own=is_own)
        self._note(self.objects[name])
        self._born[name] = time.time()
        if "ClientToken" in request and not is_own:
            self._made_with[request["ClientToken"]] = name
        return name

    def _remove(self, name):
        del self.objects[name]
        for each in self._held_by(name):
            each.holder = None

    def _hold(self, name, holder, refusal):
        if self.objects[name].holder:
            raise error(refusal)
        self.objects[name].holder = holder
        self._note(self.objects[name])

    def _held_by(self, name):
        return [each for each in self._candidates(name) if each.holder == name]

    def _note(self, found):
        for key in (*marks(found), found.holder):
            self._ever_with[key].add(found.id)

    def _candidates(self, key):
        names = sorted(self._ever_with[key], key=lambda name: int(name.rpartition("-")[2]))
        return [self.objects[name] for name in names if name in self.objects]

    def _find(self, request):
        wanted = request["Filters"][0]["Values"]
        found = [self.objects[name] for name in wanted if name in self.objects]
        found = found or [each for each in self._candidates(wanted[0]) if wanted[0] in marks(each)]
        return [self._view(each) for each in found if self._shows(each.id)]

    def _view(self, each):
        return {
            **dict.fromkeys(("GroupId", "VolumeId", "AllocationId"), each.id),
            **_SUBNET,
            "Tags": tag_list(each.tags),
            **dict.fromkeys(("State", "Status"), "available"),
            **dict.fromkeys(("PrivateIpAddress", "PublicIp"), f"10.0.0.{each.id.partition('-')[2]}"),
            "NetworkInterfaceId": each.id if each.id.startswith("eni") else each.holder,
            "AssociationId": each.holder and f"{each.id}:{each.holder}",
            "Attachment": {"DeviceIndex": 0},
            "Attachments": [{"InstanceId": each.holder, "State": "attached", "Device": "/dev/sdf"}]
            if each.holder
            else [],
            "Size": 1,
            "VolumeType": "gp3",
        }
