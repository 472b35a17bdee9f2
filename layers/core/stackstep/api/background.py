"""Moves a request that takes long to the background function, if its caller allows that.

The request is stopped, and done again there under the same request id. Its copies get 202 until it has a reply.
"""

import contextlib
import re
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from stackstep.api import repeats
from stackstep.api.repeats import Answer, ClaimedTry, Reply
from stackstep.api.replies import header, reply
from stackstep.aws.clients import FAILURES
from stackstep.aws.functions import invoke_later
from stackstep.engine.cloud import Cloud
from stackstep.model import time_limit
from stackstep.store.stores import Stores

PREFERENCE = "respond-async"
_FOREGROUND_SECONDS = 2.5
"""A request must be answered in 5 s, and planning may go on for a while before its next check of the time."""
_MOST_HANDOVERS = 3
"""A try after these stays in the foreground, so that the caller sees why it fails."""
_QUEUE_SECONDS = 60
"""How long Lambda may hold an invocation of the background function, by the template."""
_MARGIN_SECONDS = 10
"""Copies wait this much longer than the background function can run, so that two tries never overlap."""
_KEPT_HEADERS = ("host", "x-forwarded-proto")
"""The others may be credentials."""


def is_allowed(event: Mapping[str, Any]) -> bool:
    is_preferred = PREFERENCE in re.split(r"[\s,;]+", header(event, "prefer").lower())
    return is_preferred and repeats.has_id(event)


def once(cloud: Cloud, event: Mapping[str, Any], caller: str, answer: Answer) -> Reply:
    """Like `repeats.once`, but it answers 202 when its time is up."""
    stop, request = time.time() + _FOREGROUND_SECONDS, repeats.request_of(event, caller)
    if not repeats.changes_nothing(event):
        return _serve_or_hand_over(cloud, event, request, answer, stop)
    with contextlib.suppress(*FAILURES):  # doctor must answer even when the bucket fails
        if cloud.store.attempts.find(request, 0) is None:
            with contextlib.suppress(time_limit.OutOfTime), time_limit.stopping_at(stop):
                return repeats.unrecorded(answer)
        return _serve_or_hand_over(cloud, event, request, answer, stop)
    return repeats.unrecorded(answer)


def _serve_or_hand_over(cloud: Cloud, event: Mapping[str, Any], request: str, answer: Answer, stop: float) -> Reply:
    claim = repeats.claim(cloud.store, event, request)
    if not isinstance(claim, ClaimedTry):
        return claim or _accepted(event)
    if claim.number >= _MOST_HANDOVERS:
        return claim.serve(event, answer)
    with contextlib.suppress(time_limit.OutOfTime), time_limit.stopping_at(stop):
        time_limit.check()
        return claim.serve(event, answer)
    return _hand_over(cloud, event, claim)


def take_over(store: Stores, request: str, number: int, seconds: float) -> tuple[ClaimedTry, dict[str, Any]] | None:
    """A try that was handed over, with its event. None if Lambda delivers it twice, or after a copy may have begun."""
    attempt = store.attempts.find(request, number)
    if attempt is None or attempt.until < time.time() + _MARGIN_SECONDS:
        return None
    event = store.attempts.take_event(request, number)
    if event is None:
        return None
    attempt.until = time.time() + seconds + _MARGIN_SECONDS
    store.attempts.put(request, number, attempt)
    return ClaimedTry(store, request, number, attempt, is_repeat=True), event


def _hand_over(cloud: Cloud, event: Mapping[str, Any], claim: ClaimedTry) -> Reply:
    attempts, attempt = cloud.store.attempts, claim.attempt
    headers = {name: header(event, name) for name in _KEPT_HEADERS}
    attempts.put_event(claim.request, claim.number, {**event, "headers": headers, "multiValueHeaders": {}})
    attempt.until = time.time() + _QUEUE_SECONDS + _MARGIN_SECONDS
    attempts.put(claim.request, claim.number, attempt)
    invoke_later(cloud.background_function, {"request": claim.request, "number": claim.number})
    return _accepted(event)


def _accepted(event: Mapping[str, Any]) -> Reply:
    message = "This takes a while, and goes on in the background."
    if not repeats.changes_nothing(event):
        message += " It is carried out even if you stop waiting, and cannot be cancelled until its workflow has begun."
    return reply(HTTPStatus.ACCEPTED, {"message": message}, **{"Preference-Applied": PREFERENCE, "Retry-After": "1"})
