"""Serves signed URLs. It uses no router, to keep short the cold start that a booting server waits for."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import msgspec

from stackstep.api.replies import body_of, deliverable, describe_error, header, reply, throttled
from stackstep.engine.cloud import Cloud
from stackstep.engine.scaling import calls
from stackstep.engine.signals import polling, receive
from stackstep.model import signing
from stackstep.model.errors import Forbidden, InvalidInput, StackstepError, WrongMethod
from stackstep.model.instance import Instance
from stackstep.model.records import Event
from stackstep.model.signals import Dialect, Signal
from stackstep.model.signing import Grant
from stackstep.model.stack import Stack
from stackstep.store.channels import Channel
from stackstep.store.hosts import Mailbox
from stackstep.store.stores import Stores

Reply = dict[str, Any]
_TO_A_CHANNEL = ("handle", "reply", "policy")


@dataclass(frozen=True)
class _Call:
    cloud: Cloud
    stack: Stack
    subject: str
    event: Mapping[str, Any]
    its_channel: Channel | None

    def channel(self) -> Channel:
        if self.its_channel:
            return self.its_channel
        raise Forbidden(signing.REFUSAL)

    def mailbox(self) -> Mailbox:
        if mailbox := self.cloud.store.hosts.mailbox(self.subject):
            return mailbox
        raise Forbidden(signing.REFUSAL)


def serve(cloud: Cloud, event: Mapping[str, Any]) -> Reply:
    is_head = event["httpMethod"] == "HEAD"
    try:
        path = "/signals/" + event["pathParameters"]["proxy"]
        grant, signature = signing.parse("GET" if is_head else event["httpMethod"], path)
        stack, channel = _read(cloud.store, grant)
        if stack is None or stack.purge_began:
            raise Forbidden(signing.REFUSAL)
        call = _Call(cloud, stack, grant.subject, event, channel)
        _verify(call, grant, signature)
        if event["httpMethod"] in ("PUT", "POST"):  # polls are too many to log; Powertools' logger is slow to import
            print(json.dumps({"message": grant.kind, "stack": stack.id, "execution": stack.run and stack.run.id}))
        answer = _SERVERS[grant.kind](call)
    except WrongMethod as error:
        answer = reply(*describe_error(error), Allow=error.allowed)
    except StackstepError as error:
        answer = reply(*describe_error(error))
    except Exception as error:
        if (busy := throttled(error)) is None:
            raise
        answer = busy
    return answer | {"body": ""} if is_head else deliverable(cloud.store.bucket, event, answer)


def _read(store: Stores, grant: Grant) -> tuple[Stack | None, Channel | None]:
    if grant.kind not in _TO_A_CHANNEL:
        return store.stacks.get(grant.stack), None
    channel = store.channels.address(grant.stack, grant.subject.partition(".")[0])
    return store.get_both(store.stacks.address(grant.stack), channel)


def _verify(call: _Call, grant: Grant, signature: str) -> None:
    try:
        grant.verify(signature, call.stack.signing_key, time.time())
    except WrongMethod as error:
        if grant.kind in _TO_A_CHANNEL:  # nobody sees the answer that a boot script gets, so log it
            receive.refuse(call.cloud.store, call.stack, call.channel(), str(error))
        raise


def _signal(call: _Call) -> Reply:
    def settle(waiter: Instance, signal: Signal, events: list[Event]) -> bool:
        from stackstep.engine.tasks import settling  # it brings in every type, which only a last signal needs

        return settling.settle(call.cloud, call.stack, waiter, signal, events)

    channel = call.channel()
    receive.receive(call.cloud.store, call.stack, channel, body_of(call.event), settle)
    return reply(HTTPStatus.CREATED if channel.dialect is Dialect.SWIFT else HTTPStatus.OK)


def _deployment_reply(call: _Call) -> Reply:
    member = int(call.subject.partition(".")[2])
    is_wanted = receive.receive_reply(call.cloud.store, call.stack, call.channel(), member, body_of(call.event))
    return reply(HTTPStatus.OK, {"wanted": is_wanted})


def _policy(call: _Call) -> Reply:
    calls.receive(call.cloud, call.stack, call.channel().owner, body_of(call.event))
    return reply(HTTPStatus.OK)


def _poll(call: _Call) -> Reply:
    if version := (call.event.get("queryStringParameters") or {}).get("old_python"):
        polling.note_old_python(call.cloud.store, call.stack, call.mailbox(), version)
        return reply(HTTPStatus.OK)
    etag, document = polling.poll(call.cloud.store, call.stack, call.mailbox(), header(call.event, "if-none-match"))
    return reply(HTTPStatus.NOT_MODIFIED if document is None else HTTPStatus.OK, document, ETag=etag)


def _agent(call: _Call) -> Reply:
    source = polling.agent_source(call.cloud.store, call.stack, call.mailbox().host.id)
    return {"statusCode": 200, "headers": {"Content-Type": "text/x-python; charset=utf-8"}, "body": source}


def _toolkit(call: _Call) -> Reply:
    call.mailbox()
    return reply(HTTPStatus.OK, polling.toolkit())


def _jobs(call: _Call) -> Reply:
    try:
        return _answer_runner(call)
    except RecursionError:  # in reading the request, or in encoding a value before it is stored
        raise InvalidInput("A value is nested too deeply.") from None


def _answer_runner(call: _Call) -> Reply:
    # These bring in every type, which a signal does not need.
    from stackstep.engine.handlers import job_protocol as protocol
    from stackstep.engine.jobs.messages import Message

    try:
        message = msgspec.json.decode(body_of(call.event), type=Message)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"This is not a request of the job protocol: {error}") from None
    number, _, lease = call.subject.partition(".")
    if lease:
        return reply(HTTPStatus.OK, protocol.serve_runner(call.cloud, call.stack, int(number), lease, message))
    return reply(HTTPStatus.OK, protocol.serve_agent(call.cloud, call.stack, call.mailbox().host.instance, message))


_SERVERS = {
    "handle": _signal,
    "reply": _deployment_reply,
    "policy": _policy,
    "host": _poll,
    "agent": _agent,
    "toolkit": _toolkit,
    "jobs": _jobs,
    "slot": _jobs,
}
