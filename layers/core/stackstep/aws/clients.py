"""boto3 clients, kept for the life of the process, and what calls to any service share."""

import contextlib
import functools
import json
import os
import string
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

from botocore.exceptions import BotoCoreError, ClientError

FAILURES = (ClientError, BotoCoreError)
"""What a call raises if AWS refuses it, or cannot be reached."""
_THROTTLED = ("Throttl", "ThroughputExceeded", "RequestLimitExceeded", "TooManyRequests", "TooManyUpdates", "SlowDown")
_UNQUOTED = frozenset(string.ascii_letters + string.digits + "-._~%")
_quoted_character = functools.lru_cache(maxsize=256)(functools.partial(quote, safe=""))


@functools.cache
def client(service: Any) -> Any:
    import boto3  # imported late, because `stackstep validate` loads this file and makes no client
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard"},  # the template sets AWS_MAX_ATTEMPTS to suit each function's timeout
        connect_timeout=5,
        read_timeout=20,
        parameter_validation=False,  # the service checks them again
    )
    if service == "service-quotas":  # a plan goes on without its answer, so it must not use up the request's time
        brief = Config(retries={"mode": "standard", "total_max_attempts": 3}, connect_timeout=2, read_timeout=2)
        config = config.merge(brief)
    # Without these, boto3 presigns with SigV2 in older regions, and for the global name, which redirects a new bucket.
    for_s3 = Config(signature_version="s3v4", s3={"addressing_style": "virtual"})
    made = boto3.client(service, config=config.merge(for_s3) if service == "s3" else config)
    if service == "sns":
        made.meta.events.register("before-call.sns.PublishBatch", _encode_once)
    if service == "dynamodb":
        pass_json_through(made)
    return made


def pass_json_through(dynamodb: Any) -> None:
    """Spare the SDK its walk through each value of each item. With no binary attribute, that walk changes nothing."""

    def set_aside(params: dict[str, Any], context: dict[str, Any], **others: object) -> None:
        context["json"] = json.dumps(params).encode()
        for name in params.keys() - {"TableName", "RequestItems"}:  # the SDK picks the endpoint by the tables' names
            del params[name]
        if "RequestItems" in params:
            params["RequestItems"] = {table: {} for table in params["RequestItems"]}

    def put_back(params: dict[str, Any], context: dict[str, Any], **others: object) -> None:
        params["body"] = context["json"]

    def parse(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **others: object) -> None:
        if response_dict["status_code"] == HTTPStatus.OK:
            with contextlib.suppress(ValueError):  # the SDK checks a reply's sum later, and asks again
                customized_response_dict.update(json.loads(response_dict["body"]))
                response_dict["body"] = b"{}"

    events = dynamodb.meta.events
    events.register_last("before-parameter-build", set_aside)  # after the SDK has given a transaction its token
    events.register("before-call", put_back)
    events.register("before-parse", parse)


def _encode_once(params: dict[str, Any], **others: object) -> None:
    """Left as a dict, the body is encoded again for each step of signing, which is most of the notifier's work."""
    params["body"] = "&".join(f"{key}={_quoted(str(value))}" for key, value in params["body"].items()).encode()


def _quoted(text: str) -> str:
    """What `quote` gives. That takes a step for each byte, and this one for each kind of character."""
    text = text.replace("%", "%25")
    for character in set(text) - _UNQUOTED:
        text = text.replace(character, _quoted_character(character))
    return text


def region() -> str:
    return os.environ.get("AWS_REGION", "")


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextlib.contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Skip the rest of the block if AWS answers with one of these error codes."""
    try:
        yield
    except ClientError as error:
        if code_of(error) not in codes:
            raise


def is_throttled(error: BaseException) -> bool:
    """Whether AWS went on turning a call away through all of the SDK's retries."""
    if not isinstance(error, ClientError):
        return False
    codes = [code_of(error), *(reason.get("Code", "") for reason in error.response.get("CancellationReasons", []))]
    return any(word in code for code in codes for word in _THROTTLED)


T = TypeVar("T")


def batches(items: Iterable[T], size_of: Callable[[T], int], most_items: int, most_bytes: int) -> Iterator[list[T]]:
    """Split items to fit a call's limits. An item that is too large goes alone."""
    batch: list[T] = []
    size = 0
    for item in items:
        length = size_of(item)
        if len(batch) == most_items or (batch and size + length > most_bytes):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += length
    if batch:
        yield batch


def beside(other: Callable[[], object], main: Callable[[], T]) -> T:
    """Make two calls at once, and return the result of `main` when both have ended.

    Lambda freezes a thread that outlives the request.
    """
    running = _thread().submit(other)
    try:
        result = main()
    finally:
        wait([running])
    running.result()
    return result


@functools.cache
def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)
