"""DynamoDB's restore to a point in time. moto's copies the table as it is now."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from moto.dynamodb.models.dynamo_type import DynamoType

from stackstep_local.web import Request, Response, aws_error


class TableHistory:
    """It is kept in memory, from the runtime's start, and only if that was asked for: it holds every write."""

    def __init__(self, backend: Any, *, is_kept: bool) -> None:
        self._backend, self._is_kept, self._began = backend, is_kept, time.time()
        self._replaced: list[tuple[float, str, str, Any]] = []

    def note(self, replaced: Mapping[tuple[str, str], Any]) -> None:
        """Take the items that a write has replaced, by their table and key."""
        if self._is_kept:
            self._replaced += [(time.time(), *address, item) for address, item in replaced.items()]

    def restore(self, request: Request, asked: Any, copy: Callable[[Request], Response]) -> Response:
        when = asked.get("RestoreDateTime", time.time())
        if not self._is_kept:
            message = "The local runtime keeps a history only after: stackstep local start --keep-history"
            return aws_error(request, 400, "PointInTimeRecoveryUnavailableException", message)
        if not self._began <= when <= time.time():
            return aws_error(request, 400, "InvalidRestoreTimeException", "The history begins at the runtime's start.")
        response = copy(request)
        table = self._backend.tables[asked["TargetTableName"]] if response.status == 200 else None
        for at, name, key, item in reversed(self._replaced):
            if table and at > when and name == asked["SourceTableName"]:
                table.delete_item(*map(DynamoType, json.loads(key)))
                if item:
                    table.put_item(item, overwrite=True)
        return response
