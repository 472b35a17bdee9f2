"""The table's stream and its event source mapping. A record is stored with its write, until it is delivered."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from stackstep_local.disk import Disk, Statement, WriteFailed
from stackstep_local.functions import FunctionError, Functions
from stackstep_local.rules import matches

_POLL_SECONDS = 0.25
"""Lambda looks at a stream four times a second."""

logger = logging.getLogger(__name__)


class Stream:
    def __init__(self, disk: Disk, mapping: Mapping[str, Any] | None) -> None:
        self._disk = disk
        self._mapping = mapping
        self.table = mapping and mapping["EventSourceArn"].split("/")[1]
        filters = mapping["FilterCriteria"]["Filters"] if mapping else ()
        self._patterns = [json.loads(each["Pattern"]) for each in filters]
        self.has_news = threading.Event()

    def record(self, before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> list[Statement]:
        """The statements that store the record of an item's change."""
        images = {name: item for name, item in (("OldImage", before), ("NewImage", after)) if item}
        keys = {name: next(iter(images.values()))[name] for name in ("pk", "sk")}
        record = {
            "eventName": "MODIFY" if before and after else "INSERT" if after else "REMOVE",
            "eventSource": "aws:dynamodb",
            "dynamodb": {"ApproximateCreationDateTime": int(time.time()), "Keys": keys, **images},
        }
        is_wanted = any(matches(pattern, record) for pattern in self._patterns)
        return [("INSERT INTO stream VALUES (NULL, ?)", (msgspec.json.encode(record).decode(),))] if is_wanted else []

    def start(self, functions: Functions, keep: Callable[[str, str, bytes], None]) -> None:
        """`keep` puts an object in a bucket."""
        if self._mapping:
            threading.Thread(target=self._poll, args=(self._mapping, functions, keep), daemon=True).start()

    def _poll(self, mapping: Mapping[str, Any], functions: Functions, keep: Callable[[str, str, bytes], None]) -> None:
        while True:
            self.has_news.clear()
            rows = self._disk.read(
                "SELECT position, record FROM stream ORDER BY position LIMIT ?", [mapping["BatchSize"]]
            )
            if not rows:
                self.has_news.wait()
                continue
            records = [msgspec.json.decode(record) for _, record in rows]
            for (position, _), record in zip(rows, records, strict=True):
                record["dynamodb"]["SequenceNumber"] = str(position)
            if failed := _deliver(mapping, functions, records):
                bucket = mapping["DestinationConfig"]["OnFailure"]["Destination"].rpartition(":")[2]
                key = time.strftime(f"aws/lambda/local/shard/%Y/%m/%d/%Y-%m-%dT%H.%M.%S-{uuid.uuid4()}", time.gmtime())
                kept = {
                    "requestContext": {"condition": "RetryAttemptsExhausted"},
                    "payload": json.dumps({"Records": failed}),
                }
                _once_there_is_room(keep, bucket, key, json.dumps(kept).encode())
                logger.warning(
                    "Gave up on %d stream records. Send them with: stackstep notifications replay", len(failed)
                )
            _once_there_is_room(self._disk.write, [("DELETE FROM stream WHERE position <= ?", (rows[-1][0],))])
            if len(rows) < mapping["BatchSize"]:
                time.sleep(_POLL_SECONDS)


def _once_there_is_room(write: Callable[..., object], *arguments: object) -> None:
    while True:
        try:
            write(*arguments)
            return
        except WriteFailed:
            time.sleep(1)


def _deliver(mapping: Mapping[str, Any], functions: Functions, records: list[Any]) -> list[Any]:
    """Retry from the first failed record, as Lambda does, and return the records that still fail."""
    for attempt in range(mapping["MaximumRetryAttempts"] + 1):
        time.sleep(min(0.02 * attempt**2, 1))
        try:
            failures = functions[mapping["FunctionName"]].invoke({"Records": records})["batchItemFailures"]
        except FunctionError:
            continue
        if not failures:
            return []
        first = min(int(failure["itemIdentifier"]) for failure in failures)
        records = [record for record in records if int(record["dynamodb"]["SequenceNumber"]) >= first]
    return records
