"""Checks a function's AWS calls against its role in the template. Conditions are not evaluated."""

import fnmatch
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote

from stackstep_local.home import ACCOUNT, OPERATOR, REGION
from stackstep_local.template import Template
from stackstep_local.web import Request

_TRANSACTION_ACTIONS = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
_S3_ACTIONS = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject", "DELETE": "DeleteObject"}


class Roles:
    def __init__(self, template: Template) -> None:
        self._statements = {
            template.arn(logical_id): [
                statement for policy in role.get("Policies", ()) for statement in policy["PolicyDocument"]["Statement"]
            ]
            for logical_id, role in template.resources("AWS::IAM::Role").items()
        }

    @property
    def names(self) -> list[str]:
        return list(self._statements)

    def denial(self, role: str, service: str, request: Request) -> str | None:
        for action, resource in () if role == OPERATOR else _needs(service, request):
            if not any(_allows(statement, f"{service}:{action}", resource) for statement in self._statements[role]):
                return f"User: {role} is not authorized to perform: {service}:{action} on resource: {resource}"
        return None


def action_of(service: str, request: Request) -> str:
    if target := request.headers.get("x-amz-target"):
        return target.rpartition(".")[2]
    if service == "lambda":
        return "InvokeFunction"
    if service == "s3":
        if request.path.strip("/").count("/") == 0:
            return "DeleteObject" if request.method == "POST" else "ListBucket"
        return _S3_ACTIONS.get(request.method, "PutObject")
    return parse_qs(request.body.decode(errors="replace")).get("Action", [""])[0]


def _needs(service: str, request: Request) -> Iterator[tuple[str, str | None]]:
    """Each action that a request needs, with its resource where that is checked."""
    action, prefix = action_of(service, request), f"arn:aws:{service}:{REGION}:{ACCOUNT}"
    body: dict[str, Any] = json.loads(request.body) if "x-amz-target" in request.headers else {}
    if action == "TransactWriteItems":
        for kind, item in (pair for entry in body["TransactItems"] for pair in entry.items()):
            yield _TRANSACTION_ACTIONS[kind], f"{prefix}:table/{item['TableName']}"
    elif service == "dynamodb":
        index = f"/index/{body['IndexName']}" if "IndexName" in body else ""
        for table in body.get("RequestItems") or [body.get("TableName")]:
            yield action, f"{prefix}:table/{table}{index}"
    elif service == "s3" and request.method == "POST" and action == "DeleteObject":
        for piece in request.body.decode().split("<Key>")[1:]:
            yield action, f"arn:aws:s3:::{request.path.strip('/')}/{piece.partition('</Key>')[0]}"
    elif service == "s3":
        yield action, f"arn:aws:s3:::{unquote(request.path).strip('/')}"
    elif service == "ssm":
        yield action, f"{prefix}:parameter{body.get('Name') or body.get('Path')}"
    elif service == "sns":
        yield action.removesuffix("Batch"), parse_qs(request.body.decode()).get("TopicArn", [""])[0]
    elif service == "events":
        yield from (
            (action, f"{prefix}:{entry['EventBusName']}") for entry in body.get("Entries", [{"EventBusName": ""}])
        )
    elif service == "lambda":
        yield action, f"{prefix}:function:{unquote(request.path.split('/')[3]).rpartition(':')[2]}"
    else:
        yield action, body.get("stateMachineArn") or body.get("executionArn") or body.get("SecretId")


def _allows(statement: dict[str, Any], action: str, resource: str | None) -> bool:
    def matches(key: str, value: str) -> bool:
        patterns = statement[key] if isinstance(statement[key], list) else [statement[key]]
        return any(fnmatch.fnmatchcase(value, pattern) for pattern in patterns)

    return (
        statement["Effect"] == "Allow" and matches("Action", action) and (not resource or matches("Resource", resource))
    )
