"""Lambda."""

import json
from collections.abc import Mapping
from typing import Any

from stackstep.aws.clients import client


def invoke_later(function: str, event: Mapping[str, Any]) -> None:
    client("lambda").invoke(FunctionName=function, InvocationType="Event", Payload=json.dumps(event))
