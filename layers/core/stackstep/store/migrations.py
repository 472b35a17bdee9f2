"""Turns what an earlier release stored into today's shape, when it is read. The stored data is left as it is."""

import re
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
_SECRET_ATTRIBUTES = {"OS::Heat::RandomString": "value", "OS::Nova::KeyPair": "private_key"}
_TRAITS = {
    Trait.SERVER: "OS::Nova::Server|stackstep.nodes.Server",
    Trait.PORT: "OS::Neutron::Port",
    Trait.VOLUME: "OS::Cinder::Volume",
    Trait.ADDRESS: "OS::(Neutron|Nova)::FloatingIP",
    Trait.SUBNET: "OS::Neutron::Subnet",
    Trait.SECURITY_GROUP: "OS::Neutron::SecurityGroup",
    Trait.LINK: "OS::.*::(VolumeAttachment|SecurityGroupRule|FloatingIPAssociation)",
    Trait.ATTACHMENT: "OS::Cinder::VolumeAttachment",
    Trait.IMPORTABLE: "OS::.*::(Server|Port|Volume|FloatingIP|SecurityGroup|Net)|stackstep.nodes.Server",
    Trait.VALUE: "OS::Heat::Value",
    Trait.HANDLE: "(OS::Heat|AWS::CloudFormation)::(WaitCondition|SwiftSignal)Handle",
    Trait.WAITER: "(OS::Heat|AWS::CloudFormation)::(WaitCondition|SwiftSignal)",
    Trait.DEPLOYMENT: "OS::Heat::(Software|Structured)Deployment(s|Group)?",
    Trait.GROUP: "OS::Heat::(Resource|AutoScaling)Group",
    Trait.SCALING_POLICY: "OS::Heat::ScalingPolicy",
    Trait.ALARM: "OS::(Aodh|Ceilometer)::.*Alarm",
    Trait.COMPONENT: "cloudify.nodes.Component",
    Trait.STORED_BLUEPRINT: "cloudify.nodes.Blueprint",
    Trait.STORED_SECRET: "cloudify.nodes.PasswordSecret",
}
"""For each trait, a pattern for the names of the types that had it before traits were stored."""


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
    types = {node.builtin for node in definition.nodes.values()}
    traits = {name: tuple(trait for trait, names in _TRAITS.items() if re.fullmatch(names, name)) for name in types}
    for node in definition.nodes.values():
        force_setattr(node, "traits", traits[node.builtin])
        force_setattr(node, "secret_attribute", _SECRET_ATTRIBUTES.get(node.builtin, ""))
    force_setattr(definition, "has_traits", True)
    return definition
