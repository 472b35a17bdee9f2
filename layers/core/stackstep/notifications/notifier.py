"""Sends a batch of stream records, and those that Lambda gave up on."""

import functools
import json
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from stackstep.aws.publisher import Message, Publisher
from stackstep.notifications.messages import messages_of
from stackstep.store.bucket import Bucket

_REPLAY_SECONDS = 4  # its caller is an API request, which asks again for the rest

logger = logging.getLogger(__name__)


class Notifier:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._deployment = settings["STACKSTEP_DEPLOYMENT"]
        self._is_on = settings["STACKSTEP_NOTIFICATIONS"] == "on"
        self._publisher = Publisher(settings["STACKSTEP_TOPIC"], settings["STACKSTEP_BUS"])
        self._undelivered = Bucket(settings["STACKSTEP_UNDELIVERED"])

    def handle(self, event: Mapping[str, Any]) -> dict[str, Any]:
        if event.get("action") == "replay":
            return self._replay()
        if event.get("action") == "describe":
            where = {"topic_arn": self._publisher.topic_arn, "bus_name": self._publisher.bus_name}
            return where | {"enabled": self._is_on, "undelivered_batches": len(self._kept())}
        failed = self._send(event["Records"])
        return {"batchItemFailures": [{"itemIdentifier": record["dynamodb"]["SequenceNumber"]} for record in failed]}

    def _send(self, records: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """Send the records' messages, in order within each group. Returns the records that were not sent whole."""
        queues: dict[str, deque[tuple[int, Message]]] = defaultdict(deque)
        failed: set[int] = set()
        for place, record in enumerate(records):
            try:
                for message in messages_of(record, self._deployment):
                    queues[message.group].append((place, message))
            except Exception:
                logger.exception("Could not read the stream record %s", record["dynamodb"]["SequenceNumber"])
                failed.add(place)
        while waiting := [queue for queue in queues.values() if queue]:
            rejected = self._publisher.publish([queue[0][1] for queue in waiting])
            for queue in waiting:
                if queue[0][1].id in rejected:
                    failed |= {place for place, _ in queue}
                    queue.clear()
                else:
                    queue.popleft()
        return [records[place] for place in sorted(failed)]

    def _replay(self) -> dict[str, int]:
        keys, give_up, sent = self._kept(), time.monotonic() + _REPLAY_SECONDS, 0
        for key in keys:
            kept = self._undelivered.find_json(key, dict)
            if kept is None:  # another replay took it
                continue
            failed = self._send(json.loads(kept["payload"])["Records"])
            if failed:
                self._undelivered.put(key, json.dumps(kept | {"payload": json.dumps({"Records": failed})}).encode())
            else:
                self._undelivered.delete(key)
                sent += 1
            if time.monotonic() > give_up:
                break
        return {"replayed_batches": sent, "undelivered_batches": len(keys) - sent}

    def _kept(self) -> list[str]:
        """The keys of the undelivered batches, oldest first."""
        return sorted(
            (key for key, _ in self._undelivered.sizes("aws/lambda/")), key=lambda key: key.rpartition("/")[2]
        )


@functools.cache
def from_environment() -> Notifier:
    return Notifier(os.environ)
