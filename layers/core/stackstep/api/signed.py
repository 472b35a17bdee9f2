"""The door of signed URLs. It has no router, so that a cold start, which a booting server waits for, is short."""

import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from stackstep.api.replies import body_of, describe_error, reply
from stackstep.aws.cloud import Cloud
from stackstep.engine import intake
from stackstep.model import signing
from stackstep.model.errors import Forbidden, InvalidInput, StackstepError
from stackstep.model.records import Stack
from stackstep.model.signals import Dialect


def serve(cloud: Cloud, event: Mapping[str, Any]) -> dict[str, Any]:
    try:
        grant, signature = signing.parse(event["httpMethod"], "/signals/" + event["pathParameters"]["proxy"])
        stack = cloud.stacks.get(grant.stack)
        if stack is None or stack.dismantled:
            raise Forbidden(signing.REFUSAL)
        grant.verify(signature, stack.signing_key, time.time())
        return _SERVERS[grant.kind](cloud, stack, grant.subject, body_of(event))
    except StackstepError as error:
        return reply(*describe_error(error))


def _signal(cloud: Cloud, stack: Stack, channel_id: str, body: bytes) -> dict[str, Any]:
    channel = cloud.channels.get(stack.id, channel_id)
    if channel is None:
        raise Forbidden(signing.REFUSAL)
    intake.receive(cloud, stack, channel, body)
    return reply(HTTPStatus.CREATED if channel.dialect is Dialect.SWIFT else HTTPStatus.OK)


def _runner(cloud: Cloud, stack: Stack, subject: str, body: bytes) -> dict[str, Any]:
    from stackstep.engine import desk  # it brings in every type, which a signal does not need

    number, _, lease = subject.partition(".")
    try:
        message = msgspec.json.decode(body, type=desk.Message)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"This is not a request of the job protocol: {error}") from None
    return reply(HTTPStatus.OK, desk.serve_runner(cloud, stack, int(number), lease, message))


_SERVERS = {"handle": _signal, "slot": _runner}
