"""Censors replies at the read-only door. A signed URL grants writes and can be in any value, so all are masked."""

import json
import re
from collections.abc import Mapping
from typing import Any

from stackstep.model.errors import Forbidden
from stackstep.model.masking import without_signatures

_BARRED = re.compile(r"/software_configs/.+|/software_deployments/metadata/.+|/stacks/[^/]+/agents|/blueprints/.+")
"""Routes that readers may not use, because a script's text could hold a URL in any encoding."""


def is_reader(event: Mapping[str, Any]) -> bool:
    return bool(event["resource"].startswith("/reader/"))


def check(routed: Mapping[str, Any]) -> None:
    if routed["httpMethod"] != "GET" or _BARRED.fullmatch(routed["path"]):
        raise Forbidden("This takes the operator's policy. The reader's does not allow it.")


def censored(answer: dict[str, Any]) -> dict[str, Any]:
    return answer | {"body": json.dumps(_masked(json.loads(answer["body"])))} if answer.get("body") else answer


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_masked(key): _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return without_signatures(value) if isinstance(value, str) else value
