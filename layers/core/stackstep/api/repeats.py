"""Lets a write be sent again under its request id. It is done once, and each copy gets the first one's reply.

A try that dies half way is done again. That makes nothing twice, because all tries make the same ids.
"""

import contextlib
import hashlib
import json
import re
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from stackstep.api.replies import body_of, error_body, header, reply
from stackstep.aws.clients import FAILURES
from stackstep.model.errors import InvalidInput, StackstepError
from stackstep.store.attempts import Attempt
from stackstep.store.stores import Stores

HEADER = "Idempotency-Key"
_FUNCTION_SECONDS = 30
_CHANGE_NOTHING = ("/preview", "/validate", "/uploads")
Reply = dict[str, Any]


@dataclass(frozen=True)
class Try:
    """What a route knows of the earlier tries of its request."""

    seed: str = field(default_factory=lambda: str(uuid.uuid4()))
    stack: str = ""
    is_repeat: bool = False
    """An earlier try may have done some of the work."""
    tidying: list[Callable[[], object]] = field(default_factory=list)
    """Deletes what a later try would need, so it runs once the reply is stored."""

    def id_for(self, kind: str) -> str:
        return str(uuid.UUID(bytes=uuid.uuid5(uuid.UUID(self.seed), kind).bytes, version=4))


Answer = Callable[[Try], Reply]


@dataclass(frozen=True)
class ClaimedTry:
    """The one try that may serve its request now."""

    store: Stores
    request: str
    number: int
    attempt: Attempt
    is_repeat: bool

    def serve(self, event: Mapping[str, Any], answer: Answer) -> Reply:
        attempt, this = self.attempt, Try(self.attempt.seed, self.attempt.stack, self.is_repeat)
        answered = answer(this)
        status = answered["statusCode"]
        if self.is_repeat and (event["httpMethod"], status) == ("DELETE", HTTPStatus.NOT_FOUND):
            answered = reply(HTTPStatus.NO_CONTENT)
        attempt.until, attempt.may_have_begun = 0, self.is_repeat or status != HTTPStatus.TOO_MANY_REQUESTS
        is_final = status != HTTPStatus.TOO_MANY_REQUESTS and status < HTTPStatus.INTERNAL_SERVER_ERROR
        attempt.reply = answered if is_final else None
        try:
            self.store.attempts.put(self.request, self.number, attempt)
        except FAILURES:  # the caller still gets the reply, and needs no other try
            return answered
        return _tidied(this, answered)


def once(store: Stores, event: Mapping[str, Any], caller: str, answer: Answer) -> Reply:
    if not has_id(event) or changes_nothing(event):
        return unrecorded(answer)
    claimed = claim(store, event, request_of(event, caller))
    return claimed.serve(event, answer) if isinstance(claimed, ClaimedTry) else claimed or _under_way()


def has_id(event: Mapping[str, Any]) -> bool:
    return bool(header(event, HEADER.lower()))


def changes_nothing(event: Mapping[str, Any]) -> bool:
    return event["httpMethod"] == "GET" or event["path"].endswith(_CHANGE_NOTHING) or _is_dry_run(event)


def unrecorded(answer: Answer) -> Reply:
    return _tidied(this := Try(), answer(this))


def request_of(event: Mapping[str, Any], caller: str) -> str:
    """The name under which a request's tries are stored."""
    given = header(event, HEADER.lower())
    if not re.fullmatch(r"[!-~]{1,128}", given):
        raise InvalidInput(f"An {HEADER} has 1 to 128 printable ASCII characters and no space. A UUID will do.")
    return hashlib.sha256(f"{caller}\n{given}".encode()).hexdigest()


def claim(store: Stores, event: Mapping[str, Any], request: str) -> ClaimedTry | Reply | None:
    """The right to serve the request, or else the reply that it has had. None while another try serves it."""
    given = header(event, HEADER.lower())
    # The id salts the hash, since a body may hold a secret.
    asked = json.dumps([given, event["httpMethod"], event["path"], event.get("multiValueQueryStringParameters")])
    fingerprint, worker = hashlib.sha256(asked.encode() + body_of(event)).hexdigest(), uuid.uuid4().hex
    ours = Attempt(
        fingerprint=fingerprint,
        seed=str(uuid.uuid4()),
        stack=_stack_id(store, event),
        worker=worker,
        until=time.time() + _FUNCTION_SECONDS,
    )
    number, is_repeat = 0, False
    while (earlier := store.attempts.claim(request, number, ours)).worker != worker:
        if earlier.fingerprint != fingerprint:
            raise InvalidInput(f"This {HEADER} came with another request in the last day. Give each its own.")
        if earlier.reply or earlier.until > time.time():
            return earlier.reply
        number, is_repeat = number + 1, is_repeat or earlier.may_have_begun
        ours.seed, ours.stack = earlier.seed, earlier.stack
    return ClaimedTry(store, request, number, ours, is_repeat)


def _stack_id(store: Stores, event: Mapping[str, Any]) -> str:
    named = re.match(r"stacks/([^/]+)", event["pathParameters"]["proxy"])
    stack = store.stacks.find(named[1]) if named else None
    return stack.id if stack else ""


def _tidied(this: Try, answered: Reply) -> Reply:
    for delete in this.tidying if answered["statusCode"] < HTTPStatus.BAD_REQUEST else ():
        with contextlib.suppress(*FAILURES):  # the bucket's rules delete it later
            delete()
    return answered


def _is_dry_run(event: Mapping[str, Any]) -> bool:
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        return event["path"].endswith("/executions") and json.loads(body_of(event)).get("dry_run") is True
    return False


def _under_way() -> Reply:
    status = HTTPStatus.TOO_MANY_REQUESTS
    refusal = StackstepError("An earlier copy of this request is being served. Send it again.", code="throttled")
    return reply(status, error_body(status, "InProgress", refusal), **{"Retry-After": "1"})
