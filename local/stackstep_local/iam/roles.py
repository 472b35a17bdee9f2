"""Decides as IAM would, by the roles and policies of the translated template."""

import functools
import json
import logging
from collections.abc import Iterable

from stackstep_local.iam import policies, reference
from stackstep_local.iam.policies import Statement
from stackstep_local.iam.reference import Need
from stackstep_local.meter import Meter
from stackstep_local.template import Template
from stackstep_local.web import Request, Response

logger = logging.getLogger(__name__)


def statements_of(template: Template) -> dict[str, list[Statement]]:
    """By the ARN of each role, and of each unattached policy, which stands for a caller who has only that."""
    managed = {
        template.arn(logical_id): policy["PolicyDocument"]["Statement"]
        for logical_id, policy in template.resources("AWS::IAM::ManagedPolicy").items()
    }
    found = dict(managed)
    for logical_id, role in template.resources("AWS::IAM::Role").items():
        statements = [each for policy in role.get("Policies", ()) for each in policy["PolicyDocument"]["Statement"]]
        for policy in template.resources("AWS::IAM::Policy").values():
            if template.name(logical_id) in policy["Roles"]:
                statements += policy["PolicyDocument"]["Statement"]
        for arn in sorted(managed.keys() & set(role.get("ManagedPolicyArns") or ())):
            statements += managed[arn]
            found.pop(arn, None)
        found[template.arn(logical_id)] = statements
    return found


def short_name(identity: str) -> str:
    return identity.rpartition("-")[2]


class Roles:
    def __init__(self, template: Template, meter: Meter, *, is_strict: bool) -> None:
        self._meter = meter
        self._is_strict = is_strict
        self._about = functools.cache(self._statements_about)
        self._statements = statements_of(template)
        self._allowed: set[str] = set()

    @property
    def names(self) -> list[str]:
        """The identities that get credentials."""
        return list(self._statements)

    @property
    def grants(self) -> set[str]:
        return {
            _grant(name, action)
            for name, statements in self._statements.items()
            for statement in statements
            if statement["Effect"] == "Allow"
            for action in policies.listed(statement["Action"])
        }

    def denial(self, identity: str, needs: Iterable[Need]) -> str | None:
        """The reason that IAM would deny a request, or None. Functions' roles are checked only in a strict runtime."""
        if identity not in self._statements or (":role/" in identity and not self._is_strict):
            return None
        for need in needs:
            denial = self._denial(identity, need)
            if denial:
                if ":role/" in identity:
                    logger.error("AccessDenied: %s", denial)
                return denial
        return None

    def serve_record(self, request: Request) -> Response:
        """Each need that a strict runtime has allowed, for a request that is signed for the service `needs`."""
        return Response.json(200, list(self._allowed))

    def _denial(self, identity: str, need: Need) -> str | None:
        denial = f"User: {identity} is not authorized to perform: {need.action} on resource: {need.resource}"
        try:
            need = reference.as_iam_sees(need)
        except LookupError as error:
            return f"{denial}. {error}"
        if not policies.allows(self._about(identity, need.action), need):
            return denial
        self._meter.count(_grant(identity, need.action))
        if self._is_strict:
            self._allowed.add(json.dumps([short_name(identity), *need]))
        return None

    def _statements_about(self, identity: str, action: str) -> list[Statement]:
        return [each for each in self._statements[identity] if policies.matches(action, each["Action"])]


def _grant(identity: str, action: str) -> str:
    return f"grant {short_name(identity)} {action}"
