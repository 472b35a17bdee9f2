"""Lambda."""

import json
from collections.abc import Mapping
from typing import Any

from stackstep.aws.clients import client


def invoke_later(function: str, event: Mapping[str, Any]) -> None:
    client("lambda").invoke(FunctionName=function, InvocationType="Event", Payload=json.dumps(event))


def invoke(function: str, event: Mapping[str, Any]) -> Any:
    reply = client("lambda").invoke(FunctionName=function, Payload=json.dumps(event))
    answer = json.load(reply["Payload"])
    if "FunctionError" in reply:
        raise RuntimeError(f"{function} failed with {answer.get('errorType')}")
    return answer


def unreserved_concurrency() -> int:
    return int(client("lambda").get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"])
