"""EC2: calls and their errors, and how to find, make and delete each kind of object."""

import contextlib
import contextvars
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from botocore import xform_name
from botocore.exceptions import ClientError

from stackstep.aws import quotas, shared_reads
from stackstep.aws.clients import client, code_of
from stackstep.model import time_limit
from stackstep.model.errors import InvalidInput, StackstepError

OWNER_TAG = "stackstep:deployment"
"""The engine's role may change only what has this tag."""
STACK_TAG = "stackstep:stack"
NODE_TAG = "stackstep:node"
LAUNCH_TAG = "stackstep:launch"
"""Holds the token of the create, so that an object is found even if the answer with its id was lost."""
NETWORK_TAG = "stackstep:network"
"""Holds the VPC's id, on an object that serves a network and belongs to no one resource."""
_TITLES = {
    "ec2": "EC2",
    "elbv2": "Elastic Load Balancing",
    "cloudwatch": "CloudWatch",
    "cloudformation": "CloudFormation",
    "iam": "IAM",
    "route53": "Route 53",
    "s3": "S3",
    "secretsmanager": "Secrets Manager",
    "acm": "Certificate Manager",
}
_TAGGED_AT_ONCE = 200
_NUMEROUS = ("instance", "network-interface", "elastic-ip", "volume")
"""The kinds of which a stack has some for each server. Tasks that share an execution describe these together."""
_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestExpired", "SlowDown"}
_STILL_HELD = ("AuthFailure", "InvalidNetworkInterfaceID.NotFound")
"""What EC2 says of an address for a while after its load balancer or NAT gateway has gone."""

Described = dict[str, Any]
"""One object, as a describe call gives it."""


Filters = Mapping[str, str | Collection[str]]
"""By name, a value or several of which any may match."""


class Refused(StackstepError):
    """AWS refused a call, for a reason other than throttling or a fault of its own."""

    def __init__(self, code: str, message: str, service: str = "ec2", operation: str = "") -> None:
        super().__init__(f"{_TITLES[service]} refused with {code}: {message}")
        self.code, self.operation = code, operation

    @property
    def may_be_for_tag(self) -> bool:
        """The role may change only what has its tag, and IAM finds no tag on an object that is very new or gone."""
        needs_no_tag = self.operation.startswith(("describe_", "run_instances"))
        return self.code in ("UnauthorizedOperation", "AccessDenied") and not needs_no_tag

    @property
    def is_in_use(self) -> bool:
        """Whether another object holds what the call named. AWS has no one code for that."""
        if self.operation in ("release_address", "disassociate_address") and self.code in _STILL_HELD:
            return True
        is_attached = self.code == "InvalidParameterValue" and "currently in use" in str(self)
        return is_attached or self.code.endswith("InUse")


class Throttled(ClientError):
    """AWS went on turning a call away through all of the SDK's retries."""


class Snapshot:
    """While it is in use, a describe is asked only once, and a stack's objects of one kind are fetched together."""

    def __init__(self, stack_name: str) -> None:
        self._stack_name = stack_name
        self._replies: dict[str, Any] = {}
        self._objects: dict[str, dict[str, Any]] = {}
        self.missed: set[str] = set()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _snapshot.set(self)
        try:
            yield
        finally:
            _snapshot.reset(token)

    def reply(self, operation: str, service: str, request: Mapping[str, Any]) -> Any:
        assert operation.startswith("describe_"), f"{operation} would change something"
        key = json.dumps([service, operation, request], sort_keys=True)
        if key not in self._replies:
            self._replies[key] = _call(operation, service, request)
        return self._replies[key]

    def find(self, kind: "Kind", object_id: str) -> Any:
        """None if the object is not tagged as the stack's, though it may exist."""
        if kind.name not in self._objects:
            self._objects[kind.name] = {each[kind.id_key]: each for each in kind.tagged(STACK_TAG, self._stack_name)}
        return self._objects[kind.name].get(object_id)


class LazySnapshot(Snapshot):
    """For readers that mostly ask about a few objects. It fetches all of a kind only once they have asked for more."""

    _READ_SINGLY = 3

    def __init__(self, stack_name: str) -> None:
        super().__init__(stack_name)
        self._asked: dict[str, set[str]] = {name: set() for name in _NUMEROUS}

    def find(self, kind: "Kind", object_id: str) -> Any:
        if kind.name not in self._asked:
            return None
        self._asked[kind.name].add(object_id)
        return super().find(kind, object_id) if len(self._asked[kind.name]) > self._READ_SINGLY else None


_snapshot = contextvars.ContextVar[Snapshot | None]("snapshot", default=None)


def has_snapshot() -> bool:
    return _snapshot.get() is not None


def was_missed(object_id: str) -> bool:
    """Whether the snapshot that is in use has searched for the object and not found it."""
    snapshot = _snapshot.get()
    return snapshot is not None and object_id in snapshot.missed


def call(operation: str, *, service: str = "ec2", **request: Any) -> Any:
    snapshot = _snapshot.get()
    return snapshot.reply(operation, service, request) if snapshot else _call(operation, service, request)


def _call(operation: str, service: str, request: Mapping[str, Any]) -> Any:
    shared_reads.note_call()
    if not operation.startswith("describe_"):
        shared_reads.note_change()
    try:
        return getattr(client(service), operation)(**request)
    except ClientError as error:
        code = code_of(error)
        faulty = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 and "Capacity" not in code
        if code in _THROTTLED:
            raise Throttled(error.response, error.operation_name) from None
        if faulty:
            raise  # the state machine tries the step again
        message = quotas.with_advice(code, error.response["Error"].get("Message", ""), request.get("InstanceType"))
        raise Refused(code, message, service, operation) from None


def zones() -> list[str]:
    """The region's zones, in order. Local Zones are left out, and impaired ones are not, so that places stay."""
    found = search("describe_availability_zones", "AvailabilityZones", {"zone-type": "availability-zone"})
    return sorted(zone["ZoneName"] for zone in found)


def all_zones() -> list[str]:
    """The region's zones, with the Local Zones that the account has opted in to."""
    return sorted(zone["ZoneName"] for zone in search("describe_availability_zones", "AvailabilityZones", {}))


def call_unless(operation: str, *done_already: str, **request: Any) -> Any:
    """Call an operation that may be a repeat. A refusal with one of these codes gives None."""
    try:
        return call(operation, **request)
    except Refused as refusal:
        if refusal.code not in done_already:
            raise
        return None


def unless_gone(operation: str, *harmless: str, **request: Any) -> Any:
    """Call an operation that undoes or reads something. "Not found", or one of the `harmless` codes, gives None.

    What was not found may be another object, or may be new. So a delete goes through `Kind.remove`, which makes sure.
    """
    try:
        return call_unless(operation, *harmless, **request)
    except Refused as refusal:
        if not refusal.code.endswith("NotFound"):
            raise
        return None


def search(operation: str, result: str, filters: Filters, **request: Any) -> list[Any]:
    values = {name: [value] if isinstance(value, str) else sorted(value) for name, value in filters.items()}
    key = "Filter" if operation == "describe_nat_gateways" else "Filters"
    request[key] = [{"Name": name, "Values": each} for name, each in values.items()]
    found: list[Any] = []
    while True:
        page = call(operation, **request)
        found += page[result]
        if not page.get("NextToken"):
            return found
        request["NextToken"] = page["NextToken"]


@dataclass(frozen=True)
class Kind:
    """How EC2's API names one kind of object, and the calls on it."""

    name: str
    """Its resource type, as in tags and ARNs."""
    plural: str
    """As in the name of its describe call, and the key of that call's result."""
    id_key: str
    """The id's key in a description and in the delete call. Written with hyphens, it is also the id's filter."""
    create: str
    delete: str
    takes_token: bool = False
    """Whether its create takes a ClientToken, which makes a repeated call return the same object."""

    def search(self, filters: Filters) -> list[Any]:
        return search(f"describe_{xform_name(self.plural)}", self.plural, filters)

    def get(self, object_id: str) -> Described | None:
        """None if it is gone, or so new that EC2 does not show it yet."""
        snapshot = _snapshot.get()
        found = (snapshot and snapshot.find(self, object_id)) or self._get_shared(object_id)
        if snapshot and found is None:
            snapshot.missed.add(object_id)
        return found

    def _get_shared(self, object_id: str) -> Described | None:
        if self.name not in _NUMEROUS:
            return self._get(object_id)
        return shared_reads.described(object_id, self._get, self._get_many)

    def _get_many(self, object_ids: Collection[str]) -> dict[str, Described]:
        return {each[self.id_key]: each for each in self.search({xform_name(self.id_key, "-"): object_ids})}

    def _get(self, object_id: str) -> Described | None:
        found = self.search({xform_name(self.id_key, "-"): object_id})
        return next((each for each in found if each[self.id_key] == object_id), None)

    def require(self, object_id: str) -> Described:
        found = self.get(object_id)
        if found and not self.is_gone(found):
            return found
        raise Refused("NotFound", f"There is no {self.name} {object_id}.")

    def made_with(self, token: str) -> list[Any]:
        return self.tagged(LAUNCH_TAG, token)

    def tagged(self, key: str, value: str) -> list[Any]:
        """What is found here may be deleted, so the tag is checked, and the filter is not trusted."""
        time_limit.check()  # it may find thousands
        return [each for each in self.search({f"tag:{key}": value}) if tags_of(each).get(key) == value]

    def make(self, token: str, request: Mapping[str, Any]) -> str:
        """Returns the new object's id. Arguments that are empty, zero or false are left out."""
        given = {**request, "ClientToken": self.takes_token and token}
        reply = call(self.create, **{name: value for name, value in given.items() if value})
        # Some calls give the id at the top, and others inside the object or a list of one.
        places = (reply, *(each[0] if isinstance(each, list) and each else each for each in reply.values()))
        return str(next(each[self.id_key] for each in places if isinstance(each, dict) and self.id_key in each))

    def remove(self, object_id: str) -> None:
        """A refusal does not prove that the object is gone. A description must agree."""
        try:
            self._delete(object_id)
        except Refused as refusal:
            if refusal.is_in_use or not (refusal.code.endswith("NotFound") or refusal.may_be_for_tag):
                raise
            found = self.get(object_id)
            if found and not self.is_gone(found):
                raise

    def _delete(self, object_id: str) -> None:
        call(self.delete, **{self.id_key: object_id})

    def tags_of(self, found: Described) -> dict[str, str]:
        return tags_of(found)

    def tag_value(self, wanted: str) -> str:
        """What a tag holds once it is given this value."""
        return wanted

    def set_tags(self, object_id: str, tags: Mapping[str, str]) -> None:
        self.tag_all([{self.id_key: object_id}], tags)

    def tag_all(self, objects: Sequence[Described], tags: Mapping[str, str]) -> None:
        for ids in self._batches(objects):
            call("create_tags", Resources=ids, Tags=tag_list(tags))

    def untag_all(self, objects: Sequence[Described], keys: Collection[str]) -> None:
        for ids in self._batches(objects):
            call("delete_tags", Resources=ids, Tags=[{"Key": key} for key in keys])

    def _batches(self, objects: Sequence[Described]) -> Iterator[list[str]]:
        ids = [each["GroupId" if self.id_key == "GroupName" else self.id_key] for each in objects]
        return (ids[start : start + _TAGGED_AT_ONCE] for start in range(0, len(ids), _TAGGED_AT_ONCE))

    @property
    def search_actions(self) -> Sequence[str]:
        """The IAM actions that `search` calls."""
        return [f"Describe{self.plural}"]

    def is_gone(self, found: Described) -> bool:
        """EC2 goes on showing some objects for a while after their delete."""
        return found.get("State") in ("deleting", "deleted")


class Machine(dict[str, Any]):
    """A described EC2 instance. It is called a machine, since an instance is something else in Stackstep."""

    @property
    def id(self) -> str:
        return str(self["InstanceId"])

    @property
    def state(self) -> str:
        return str(self["State"]["Name"])

    @property
    def state_reason(self) -> str:
        return str(self.get("StateReason", {}).get("Message", ""))

    @property
    def is_gone(self) -> bool:
        return self.state in ("shutting-down", "terminated")

    @property
    def zone(self) -> str:
        return str(self.get("Placement", {}).get("AvailabilityZone", ""))

    @property
    def interfaces(self) -> list[Described]:
        return sorted(self.get("NetworkInterfaces", ()), key=lambda each: each["Attachment"]["DeviceIndex"])

    @property
    def disks(self) -> dict[str, Described]:
        """Its EBS volumes, by device."""
        mappings = (each for each in self.get("BlockDeviceMappings", ()) if "Ebs" in each)
        return {each["DeviceName"]: each["Ebs"] for each in mappings if each["Ebs"].get("Status") != "detached"}

    def console(self) -> str:
        # Only Nitro types have the latest output.
        reply = call_unless("get_console_output", "UnsupportedOperation", InstanceId=self.id, Latest=True)
        if reply is None:
            reply = call("get_console_output", InstanceId=self.id)
        return str(reply.get("Output") or "")


class _Machines(Kind):
    """EC2's oldest calls differ from the rest."""

    def search(self, filters: Filters) -> list[Machine]:
        reservations = search("describe_instances", "Reservations", filters)
        return [Machine(each) for reservation in reservations for each in reservation["Instances"]]

    def get(self, object_id: str) -> Machine | None:
        found = super().get(object_id)
        return None if found is None else Machine(found)

    def _get(self, object_id: str) -> Machine | None:
        reply = call_unless("describe_instances", "InvalidInstanceID.NotFound", InstanceIds=[object_id])
        return Machine(reply["Reservations"][0]["Instances"][0]) if reply and reply["Reservations"] else None

    def _delete(self, object_id: str) -> None:
        call(self.delete, InstanceIds=[object_id])

    def is_gone(self, found: Described) -> bool:
        return Machine(found).is_gone


# These kinds are used by several types. A kind that only one type uses stands in that type's file.
MACHINE = _Machines("instance", "Instances", "InstanceId", "run_instances", "terminate_instances", True)
GROUP = Kind("security-group", "SecurityGroups", "GroupId", "create_security_group", "delete_security_group")
INTERFACE = Kind(
    "network-interface",
    "NetworkInterfaces",
    "NetworkInterfaceId",
    "create_network_interface",
    "delete_network_interface",
    True,
)
ADDRESS = Kind("elastic-ip", "Addresses", "AllocationId", "allocate_address", "release_address")
VOLUME = Kind("volume", "Volumes", "VolumeId", "create_volume", "delete_volume", True)
SNAPSHOT = Kind("snapshot", "Snapshots", "SnapshotId", "create_snapshot", "delete_snapshot")
VPC = Kind("vpc", "Vpcs", "VpcId", "create_vpc", "delete_vpc")
SUBNET = Kind("subnet", "Subnets", "SubnetId", "create_subnet", "delete_subnet")


class Subnet(NamedTuple):
    id: str
    vpc: str
    zone: str
    gives_public_addresses: bool = False


class Defaults(NamedTuple):
    """The operator's settings, for what a template leaves out."""

    subnet: str = ""
    security_groups: Sequence[str] = ()
    instance_profile: str = ""
    root_disk_size: int = 0


@dataclass(frozen=True)
class Ec2:
    """The calls that depend on this deployment's name or defaults."""

    deployment: str
    defaults: Defaults

    def tagging(self, token: str, tags: Mapping[str, str], *kinds: str) -> list[dict[str, Any]]:
        """The TagSpecifications of a create that makes objects of these kinds."""
        everything = tag_list({**tags, OWNER_TAG: self.deployment, LAUNCH_TAG: token})
        return [{"ResourceType": kind, "Tags": everything} for kind in kinds]

    def subnet(self, subnet_id: str | None) -> Subnet:
        """Look up a subnet. With no id, it is the operator's default, or else EC2's default."""
        subnet_id = subnet_id or self.defaults.subnet
        found = SUBNET.search({"subnet-id": subnet_id} if subnet_id else {"default-for-az": "true"})
        if not found and subnet_id:
            raise Refused("InvalidSubnetID.NotFound", f"There is no subnet {subnet_id}.")
        if not found:
            advice = "Name a subnet in networks, or deploy Stackstep with a DefaultSubnetId."
            raise Refused("VPCIdNotSpecified", f"The account has no default subnet. {advice}")
        first = min(found, key=lambda subnet: subnet["AvailabilityZone"])
        # Without a subnet, EC2 may launch in any of the default ones.
        gives = any(each.get("MapPublicIpOnLaunch") or each.get("AssignIpv6AddressOnCreation") for each in found)
        return Subnet(first["SubnetId"], first["VpcId"], first["AvailabilityZone"], gives)

    def has_default_subnet(self) -> bool:
        return bool(self.defaults.subnet or SUBNET.search({"default-for-az": "true"}))

    def default_zone(self) -> str:
        """The zone of the default subnet, or without one the region's first."""
        try:
            return self.subnet(None).zone
        except Refused:
            return zones()[0]

    def group_named(self, name: str, subnet: str | None) -> str:
        """A group's id. EC2 needs ids in a subnet, and a name is unique only in its VPC."""
        vpc = self.subnet(subnet).vpc
        for key in ("group-name", "tag:Name"):  # ours have a suffix to their name
            if found := GROUP.search({key: exactly(name), "vpc-id": vpc}):
                return str(found[0]["GroupId"])
        raise Refused("InvalidGroup.NotFound", f"{vpc} has no security group named '{name}'.")


def exactly(text: str) -> str:
    """A filter's value in which no character is a wildcard."""
    return re.sub(r"[*?\\]", r"\\\g<0>", text)


def origin_tags(stack: str, node: str) -> dict[str, str]:
    return {STACK_TAG: stack, NODE_TAG: node[-256:]}


def tags_of(found: Described) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in found.get("Tags") or found.get("TagSet", ())}


def tag_list(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def plain_tag(text: str) -> str:
    """Text in the characters that every service takes in a tag. EC2 alone takes any."""
    return "".join(each if each.isalnum() or each in " _.:/=+-@" else "_" for each in text)


def ranges_of(vpc: Described) -> dict[str, str]:
    """A VPC's ranges, the primary one first, each with the id of its association."""
    blocks = (each for each in vpc["CidrBlockAssociationSet"] if each["CidrBlockState"]["State"] == "associated")
    return {vpc["CidrBlock"]: ""} | {each["CidrBlock"]: each["AssociationId"] for each in blocks}


class Image(NamedTuple):
    id: str
    root_device: str = ""
    snapshot: str = ""
    size: int = 0
    """Of the root disk, in GiB."""
    name: str = ""
    """Its name and its platform."""


def image(name: str) -> Image:
    """Look up an AMI id or a resolve:ssm: name. One that is not found has only its id, and a launch will say why."""
    return shared_reads.once(("image", name), lambda: _image(name))


def _image(name: str) -> Image:
    if name.startswith("resolve:ssm:"):
        found = client("ssm").get_parameters(Names=[name.removeprefix("resolve:ssm:")])["Parameters"]
        name = found[0]["Value"] if found else name
    # A deprecated image still launches, and its owner alone sees it unasked.
    for each in search("describe_images", "Images", {"image-id": name}, IncludeDeprecated=True):
        disks = {disk["DeviceName"]: disk.get("Ebs", {}) for disk in each.get("BlockDeviceMappings", ())}
        root = disks.get(each["RootDeviceName"], {})
        title = f"{each.get('Name', '')} {each.get('Platform', '')}"
        return Image(name, each["RootDeviceName"], root.get("SnapshotId", ""), root.get("VolumeSize", 0), title)
    return Image(name)


def image_with_disk(name: str) -> Image:
    """For a caller that needs the image's disk. A guess would give a disk of the wrong size, or an empty one."""
    found = image(name)
    if not found.root_device:
        raise InvalidInput(f"There is no image {found.id} in this region that this account may use.")
    if not found.snapshot:
        raise InvalidInput(f"The image {found.id} has no EBS disk.")
    return found
