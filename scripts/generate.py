"""Writes the files that are made from others: the reference pages, the state machines and the EC2 policy."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scripts import aws_attributes, ec2_policy, state_machines
from stackstep.api.app import router
from stackstep.model.schema import Property, TypeSchema
from stackstep.model.traits import Trait
from stackstep.resources.registry import OFFERED

ROOT = Path(__file__).parents[1]
_ERROR = {"description": "An error in Heat's shape: {code, title, explanation, error: {type, message}}"}


def openapi() -> str:
    document = json.loads(router.get_openapi_json_schema(title="Stackstep", version="1"))
    described = {
        (route.openapi_path, route.method.lower()): route.func.__doc__
        for route in router._dynamic_routes + router._static_routes
    }
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["summary"] = described[path, method]
            operation["responses"] = {"2XX": {"description": "Done"}, "4XX": _ERROR}
    for name in ("HTTPValidationError", "ValidationError"):
        del document["components"]["schemas"][name]
    document["servers"] = [{"url": "/api/v1"}, {"url": "/api/openstack/v1"}]
    document["components"]["securitySchemes"] = {
        "iam": {"type": "apiKey", "in": "header", "name": "Authorization", "description": "SigV4, at /v1"},
        "token": {"type": "apiKey", "in": "header", "name": "X-Auth-Token", "description": "At /openstack/v1"},
    }
    document["security"] = [{"iam": []}, {"token": []}]
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


def types() -> str:
    lines = ["# Built-in types", "", "`make generate` writes this page from the code. A property that is not marked"]
    lines += ["*in place* replaces the resource when an [update](reference/updates.md) changes it."]
    for name, schema in sorted(OFFERED.items()):
        newer = name.replace("OS::Ceilometer::", "OS::Aodh::")
        lines += _section(schema) if newer == name else ["", f"## {name}", "", f"The older name of {newer}."]
    return "\n".join(lines) + "\n"


def _section(schema: TypeSchema) -> Iterator[str]:
    sentences = [schema.description]
    if schema.can_be_external:
        sentences.append("It takes `external_id`.")
    if Trait.IMPORTABLE in schema.traits:
        sentences.append("It can be imported.")
    yield from ("", f"## {schema.name}", "", " ".join(sentences))
    if rows := list(_rows(schema.properties or {}, "")):
        yield from ("", "| Property | Type | Meaning |", "|---|---|---|", *rows)
    if schema.attributes:
        yield from ("", "| Attribute | Value |", "|---|---|")
        yield from (f"| `{name}` | {text} |" for name, text in schema.attributes.items())


def _rows(rules: Mapping[str, Property], prefix: str) -> Iterator[str]:
    unused: dict[str, list[str]] = {}
    for name, rule in rules.items():
        if rule.ignored or rule.refused:
            unused.setdefault(rule.summary, []).append(f"`{prefix}{name}`")
            continue
        allowed = rule.allowed or (rule.items.allowed if rule.items else ())
        facts: list[Any] = [
            rule.kind,
            rule.required and " without ".join(["required", *rule.unless[:1]]),
            rule.updatable and "in place",
        ]
        facts.append(rule.default not in (None, "", [], {}) and f"default `{json.dumps(rule.default)}`")
        meaning = f"{rule.summary} One of {', '.join(allowed)}." if allowed else rule.summary
        yield f"| `{prefix}{name}` | {', '.join(filter(None, facts))} | {meaning.strip()} |"
        inner = rule.items or rule
        yield from _rows(inner.fields or {}, f"{prefix}{name}{'[]' * bool(rule.items)}.")
    yield from (f"| {', '.join(names)} | | {reason} |" for reason, names in unused.items())


FILES = {
    "docs/openapi.json": openapi,
    "docs/types.md": types,
    "layers/core/stackstep/model/aws_attributes.py": aws_attributes.module,
    "template.yaml": lambda: ec2_policy.written_into((ROOT / "template.yaml").read_text()),
    "statemachines/workflow.asl.json": state_machines.workflow,
    "statemachines/instance.asl.json": lambda: state_machines.as_written("instance"),
    "statemachines/scaling.asl.json": lambda: state_machines.as_written("scaling"),
    "statemachines/tagging.asl.json": lambda: state_machines.as_written("tagging"),
    "statemachines/deletion.asl.json": lambda: state_machines.as_written("deletion"),
}

if __name__ == "__main__":
    for path, write in FILES.items():
        (ROOT / path).write_text(write())
