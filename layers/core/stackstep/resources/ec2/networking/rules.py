"""Security group rules, as Neutron writes them and as EC2 does."""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from stackstep.aws.ec2 import Described, Refused, call_unless
from stackstep.model.drift import Difference
from stackstep.model.firewall_rules import Rule
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.schema import Path, Property
from stackstep.resources.ec2.networking.reconcile import Fix

_PROTOCOLS = {"any": "-1", "0": "-1", "1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6", "ipv6-icmp": "icmpv6"}
_PROTOCOLS |= {"igmp": "2", "ipip": "4", "gre": "47", "esp": "50", "ah": "51", "ospf": "89"}
_PROTOCOLS |= {"vrrp": "112", "sctp": "132"}
_IPV4, _IPV6 = ("IpRanges", "CidrIp"), ("Ipv6Ranges", "CidrIpv6")
_GROUP, _PREFIX_LIST = ("UserIdGroupPairs", "GroupId"), ("PrefixListIds", "PrefixListId")
_PORT = Property("integer", minimum=-1, maximum=65535)
FIELDS = {
    "direction": Property("string", default="ingress", allowed=("ingress", "egress")),
    "ethertype": Property("string", default="IPv4", allowed=("IPv4", "IPv6")),
    "protocol": Property("string"),
    "port_range_min": _PORT,
    "port_range_max": _PORT,
    "remote_ip_prefix": Property("string"),
    "description": Property("string"),
}


def parse(given: Mapping[str, Any], group: str | None, path: Path = ()) -> Rule:
    """A rule from its FIELDS. `group` is the remote group, if it names one."""
    name, is_ipv6 = str(given["protocol"] or "any").lower(), given["ethertype"] == "IPv6"
    protocol = "icmpv6" if name == "icmp" and is_ipv6 else _PROTOCOLS.get(name, name)
    low, high = given["port_range_min"], given["port_range_max"]
    if protocol in ("tcp", "udp"):
        given_ports = [port for port in (low, high) if port is not None] or [0, 65535]
        low, high = given_ports[0], given_ports[-1]
    elif protocol in ("icmp", "icmpv6"):
        low, high = (-1 if value is None else value for value in (low, high))
    elif re.fullmatch(r"-1|[0-9]{1,3}", protocol):
        low = high = None
    else:
        raise SchemaError((*path, "protocol"), "Name tcp, udp, icmp, or a protocol's number.")
    try:
        anywhere = "::/0" if is_ipv6 else "0.0.0.0/0"
        peer = group or str(ipaddress.ip_network(given["remote_ip_prefix"] or anywhere, strict=False))
    except ValueError:
        cause = "This is not a range of addresses, such as 10.0.0.0/8."
        raise SchemaError((*path, "remote_ip_prefix"), cause) from None
    return Rule(given["direction"] == "egress", protocol, low, high, peer)


def of(group: Described) -> set[Rule]:
    return {
        Rule(is_egress, each["IpProtocol"], *_ports(each), peer[key])
        for is_egress, section in ((False, "IpPermissions"), (True, "IpPermissionsEgress"))
        for each in group.get(section, ())
        for kind, key in (_IPV4, _IPV6, _GROUP, _PREFIX_LIST)
        for peer in each.get(kind, ())
    }


def fixes(group: Described, wanted: Collection[Rule], *, is_vital: bool = True) -> Iterator[Fix]:
    """What gives an EC2 group these rules. One at a time, since EC2 refuses a whole request for one that is done.

    Without `is_vital`, a rule that EC2 will not add is left out, so that it cannot hold up a delete or a bystander.
    """
    present, group_id = of(group), group["GroupId"]
    for verb, fault, rules in (
        ("authorize", "lacks the", {*wanted} - present),
        ("revoke", "has an extra", present - {*wanted}),
    ):
        for rule in sorted(rules, key=str):
            yield Fix(
                f"{group_id} {fault} rule for {describe(rule)}.",
                functools.partial(_change if is_vital or verb == "revoke" else _try_to, verb, group_id, rule),
            )


def differences(
    group: Described, needed: Collection[Rule], allowed: Collection[Rule], name: str = "rules"
) -> list[Difference]:
    """One for each needed rule that a group lacks, and for each that it has and is not allowed."""
    present = of(group)
    missing, extra = (sorted(map(describe, each)) for each in ({*needed} - present, present - {*allowed}))
    return [*(Difference(name, each, None) for each in missing), *(Difference(name, None, each) for each in extra)]


def describe(rule: Rule) -> str:
    ports = "" if rule.low is None else f" {rule.low} to {rule.high}"
    return f"protocol {rule.protocol}{ports}, {'to' if rule.is_egress else 'from'} {rule.peer}"


def _change(verb: str, group_id: str, rule: Rule) -> None:
    kind, key = _GROUP if rule.names_a_group else _IPV6 if ":" in rule.peer else _IPV4
    kind, key = _PREFIX_LIST if rule.peer.startswith("pl-") else (kind, key)
    ports = {} if rule.low is None else {"FromPort": rule.low, "ToPort": rule.high}
    call_unless(
        f"{verb}_security_group_{'egress' if rule.is_egress else 'ingress'}",
        *("InvalidPermission.Duplicate", "InvalidPermission.NotFound"),
        GroupId=group_id,
        IpPermissions=[{"IpProtocol": rule.protocol, **ports, kind: [{key: rule.peer}]}],
    )


def _try_to(verb: str, group_id: str, rule: Rule) -> None:
    with contextlib.suppress(Refused):
        _change(verb, group_id, rule)


def _ports(permission: Described) -> tuple[int | None, int | None]:
    has_ports = permission["IpProtocol"] in ("tcp", "udp", "icmp", "icmpv6")
    return (permission.get("FromPort"), permission.get("ToPort")) if has_ports else (None, None)
