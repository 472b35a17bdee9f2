"""Turns what an earlier release stored into today's shape, when it is read. The stored data is left as it is."""

from typing import Any

from msgspec.structs import force_setattr

from stackstep.model.definition import CLOUDIFY_EVENTS, HEAT_EVENTS, Definition
from stackstep.model.records import Record
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait

_STEP_TYPES = {
    "operation": "RunOperation",
    "pause": "Sleep",
    "defers": "Defer",
    "refusal": "Fail",
    **dict.fromkeys(("condemns", "doubts", "needs_start", "unlinks", "links", "forgives"), "Mark"),
}


def from_format_1(record: Record) -> None:
    """Format 1 did not count generated values, or those of other stacks, among a revision's secrets."""
    if isinstance(record, Stack):
        record.with_secrets = list(dict.fromkeys([*record.with_secrets, record.settled, record.revision]))


def tag_steps(plan: Any) -> Any:
    """Format 1 stored a step without its type, which shows in the fields that it has."""
    for step in (step for task in plan["tasks"].values() for step in task.get("steps", ())):
        step["type"] = next((kind for name, kind in _STEP_TYPES.items() if name in step), "Announce")
        if "defers" in step:
            step["defers"] = "It is to be reinstalled"
    return plan


def with_event_style(definition: Definition) -> Definition:
    """Format 1 did not store a blueprint's style of events. The definition is cached, so it is changed in place."""
    if definition.format == "blueprint" and definition.events == HEAT_EVENTS:
        force_setattr(definition, "events", CLOUDIFY_EVENTS)
    return definition


def add_traits(definition: Definition) -> Definition:
    """Earlier releases stored only the name of a node's type. This changes the loaded definition, which is cached."""
    if definition.has_traits:
        return definition
    for node in definition.nodes.values():
        force_setattr(node, "traits", _TRAITS.get(node.builtin, ()))
        force_setattr(node, "secret_attribute", _SECRET_ATTRIBUTES.get(node.builtin, ""))
    force_setattr(definition, "has_traits", True)
    return definition


_SECRET_ATTRIBUTES = {"OS::Heat::RandomString": "value", "OS::Nova::KeyPair": "private_key"}
_TRAITS: dict[str, tuple[Trait, ...]] = {
    "OS::Nova::Server": (Trait.SERVER, Trait.IMPORTABLE),
    "stackstep.nodes.Server": (Trait.SERVER, Trait.IMPORTABLE),
    "OS::Cinder::Volume": (Trait.VOLUME, Trait.IMPORTABLE),
    "OS::Cinder::VolumeAttachment": (Trait.LINK, Trait.ATTACHMENT),
    "OS::Neutron::Net": (Trait.IMPORTABLE,),
    "OS::Neutron::Subnet": (Trait.SUBNET,),
    "OS::Neutron::Port": (Trait.PORT, Trait.IMPORTABLE),
    "OS::Neutron::SecurityGroup": (Trait.SECURITY_GROUP, Trait.IMPORTABLE),
    "OS::Neutron::SecurityGroupRule": (Trait.LINK,),
    **{f"OS::{service}::FloatingIP": (Trait.ADDRESS, Trait.IMPORTABLE) for service in ("Neutron", "Nova")},
    **{f"OS::{service}::FloatingIPAssociation": (Trait.LINK,) for service in ("Neutron", "Nova")},
    "OS::Heat::Value": (Trait.VALUE,),
    "OS::Heat::ResourceGroup": (Trait.GROUP,),
    "OS::Heat::AutoScalingGroup": (Trait.GROUP,),
    "OS::Heat::ScalingPolicy": (Trait.SCALING_POLICY,),
    **{
        waiter + suffix: (trait,)
        for waiter in ("OS::Heat::SwiftSignal", "OS::Heat::WaitCondition", "AWS::CloudFormation::WaitCondition")
        for suffix, trait in (("", Trait.WAITER), ("Handle", Trait.HANDLE))
    },
    **{
        f"OS::Heat::{kind}Deployment{suffix}": (Trait.DEPLOYMENT,)
        for kind in ("Software", "Structured")
        for suffix in ("", "s", "Group")
    },
    **{
        f"OS::{service}::{kind}Alarm": (Trait.ALARM,)
        for service in ("Aodh", "Ceilometer")
        for kind in ("", "GnocchiResources", "GnocchiAggregationByResources")
    },
    "cloudify.nodes.Component": (Trait.COMPONENT,),
    "cloudify.nodes.Blueprint": (Trait.STORED_BLUEPRINT,),
    "cloudify.nodes.PasswordSecret": (Trait.STORED_SECRET,),
}
