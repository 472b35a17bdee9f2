"""The API behind the IAM, reader and OpenStack doors."""

import functools
import re
from http import HTTPStatus
from typing import Any

from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.event_handler.exceptions import NotFoundError
from aws_lambda_powertools.event_handler.openapi.exceptions import RequestValidationError

from stackstep.api import background, doors, readers, repeats, routes  # noqa: F401 (importing the routes registers them)
from stackstep.api.replies import deliverable, describe_error, error_body, reply, throttled
from stackstep.api.routing import logger, respond, router
from stackstep.aws import shared_reads
from stackstep.aws.garbage import collecting_afterwards
from stackstep.engine.cloud import Cloud
from stackstep.model import time_limit
from stackstep.model.errors import InvalidInput, NotFound, StackstepError
from stackstep.store.bucket import MissingObject


@collecting_afterwards()
@shared_reads.one_invocation()
def serve(cloud: Cloud, event: dict[str, Any], context: Any) -> dict[str, Any]:
    answer, caller = functools.partial(_answer, cloud, event, context), doors.caller_of(event)
    try:
        if background.is_allowed(event):
            answered = background.once(cloud, event, caller, answer)
        else:
            answered = repeats.once(cloud.store, event, caller, answer)
    except StackstepError as error:
        answered = reply(*describe_error(error))
    except Exception as error:
        answered = throttled(error) or _failure(event, context, None)
    return deliverable(cloud.store.bucket, event, answered)


@collecting_afterwards()
@shared_reads.one_invocation()
def serve_in_background(cloud: Cloud, handed: dict[str, Any], context: Any) -> dict[str, bool]:
    """Serve a request that has been handed over. The caller's next copy of it gets the reply."""
    taken = background.take_over(cloud.store, handed["request"], handed["number"], _seconds_left(context))
    if taken:
        claim, event = taken
        claim.serve(event, functools.partial(_answer, cloud, event, context))
    return {"served": bool(taken)}


def _seconds_left(context: Any) -> float:
    return float(context.get_remaining_time_in_millis() / 1000)


def _answer(cloud: Cloud, event: dict[str, Any], context: Any, this_try: repeats.Try) -> dict[str, Any]:
    stack_id = None
    try:
        api_call, routed = doors.admit(cloud, event, this_try)
        stack_id = api_call.named_stack.id if api_call.named_stack else None
        with time_limit.in_function(_seconds_left(context)):
            return _routed(api_call, routed, context)
    except doors.Redirect as redirect:
        return reply(HTTPStatus.FOUND, Location=redirect.location)
    except StackstepError as error:
        return reply(*_describe(error, event["pathParameters"]["proxy"]))
    except MissingObject:
        return reply(*describe_error(NotFound("The stack has just been removed.")))
    except Exception as error:
        # Ask for a retry only if nothing was made or started, or the retry would do that twice.
        busy = throttled(error)
        if busy and not router.context.get("has_begun"):
            return busy
        return _failure(event, context, stack_id)
    finally:
        router.clear_context()


def _failure(event: dict[str, Any], context: Any, stack_id: str | None) -> dict[str, Any]:
    about = {"method": event["httpMethod"], "path": event["path"], "request": context.aws_request_id}
    logger.exception("The request failed", stack=stack_id, **about)
    status = HTTPStatus.INTERNAL_SERVER_ERROR
    message = f"Stackstep failed. The API function's log has the cause, under request {context.aws_request_id}."
    return reply(status, error_body(status, "InternalError", StackstepError(message, code="internal_error")))


def _routed(api_call: doors.ApiCall, routed: dict[str, Any], context: Any) -> dict[str, Any]:
    """Every error about a stack, and every reply to a reader, passes the stack's redactor here."""
    if api_call.is_reader:
        readers.check(routed)
    router.append_context(api_call=api_call)
    try:
        answer = router.resolve(routed, context)
    except StackstepError as error:
        if api_call.named_stack is None:
            raise
        status, body = _describe(error, routed["path"])
        answer = reply(status, api_call.store.redactors.of(api_call.named_stack).reply(body))
    return readers.censored(api_call, routed["path"], answer) if api_call.is_reader else answer


@router.exception_handler(RequestValidationError)  # type: ignore[untyped-decorator]
def _malformed(error: RequestValidationError) -> Response[Any]:
    problems = [f"{'.'.join(map(str, problem['loc']))}: {_cause(problem)}" for problem in error.errors()]
    return _refuse(InvalidInput("; ".join(problems[:5])))


def _refuse(error: StackstepError) -> Response[Any]:
    return respond(*_describe(error, router.current_event.path))


def _describe(error: StackstepError, path: str) -> tuple[HTTPStatus, dict[str, Any]]:
    status, body = describe_error(error)
    # Nova's client looks for the message at the top.
    return status, {"message": str(error), **body} if path.lstrip("/").startswith("servers") else body


def _cause(problem: dict[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return "The body is not JSON from this position on."
    return re.sub(r"^Value error, ", "", problem.get("msg") or problem["type"])


@router.not_found
def _no_route(error: NotFoundError) -> Response[Any]:
    event = router.current_event
    missing = NotFound(f"There is no route {event.http_method} {event.path}.")
    return _refuse(doors.unsupported_route(event.path) or missing)
