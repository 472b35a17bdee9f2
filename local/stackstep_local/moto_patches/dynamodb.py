"""moto's DynamoDB, made atomic and durable."""

import functools
import json
import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from moto.core.exceptions import ServiceException
from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.models.dynamo_type import DynamoType
from moto.dynamodb.models.utilities import dynamo_json_dump
from moto.dynamodb.parsing.reserved_keywords import ReservedKeywords
from moto.dynamodb.responses import DynamoHandler
from werkzeug.exceptions import HTTPException

from stackstep_local.disk import Disk, Statement
from stackstep_local.home import ACCOUNT, REGION
from stackstep_local.meter import Meter
from stackstep_local.moto_patches import journal
from stackstep_local.moto_patches.apps import MotoApp
from stackstep_local.moto_patches.table_history import TableHistory
from stackstep_local.stream import Stream
from stackstep_local.web import Request, Response, aws_error

# moto's generic parser and serialiser cost several times what these actions do, and their JSON needs neither.
_DIRECT: dict[str, Any] = {
    "GetItem": DynamoHandler.get_item,
    "BatchGetItem": DynamoHandler.batch_get_item,
    "PutItem": DynamoHandler.put_item,
    "UpdateItem": DynamoHandler.update_item,
    "Query": DynamoHandler.query,
    "BatchWriteItem": DynamoHandler.batch_write_item,
    "TransactWriteItems": DynamoHandler.transact_write_items,
}
_TRANSACTION_SECONDS = 0.005
_ADD = re.compile(r"ADD (\w+) (:\w+)(?: SET (\w+) = (:\w+))?")
_ADD_PARAMETERS = {"TableName", "Key", "UpdateExpression", "ExpressionAttributeValues", "ReturnValues"}

Address = tuple[str, str]
"""A table's name, and an item's key as JSON."""
Item = dict[str, Any]


def _after_plain_add(parameters: Any, stored: Item | None) -> Item | None:
    """The item after an update that only adds whole numbers to a number or a set. None for any other update.

    moto copies the item and the expression's tree several times, which makes a counter its slowest write.
    """
    match = _ADD.fullmatch(parameters.get("UpdateExpression", ""))
    if not match or parameters.keys() != _ADD_PARAMETERS or parameters["ReturnValues"] != "ALL_NEW":
        return None
    (name, added, other, assigned), values = match.groups(), parameters["ExpressionAttributeValues"]
    names = [name, other] if other else [name]
    if values.keys() != {added, assigned} - {None} or name == other or any(map(_is_reserved, names)):
        return None
    item = dict(stored or parameters["Key"])
    match values[added], item.get(name):
        case {"N": more}, None if more.isdecimal():
            item[name] = {"N": str(int(more))}
        case {"N": more}, {"N": count} if more.isdecimal() and count.isdecimal():
            item[name] = {"N": str(int(count) + int(more))}
        case {"NS": [_, *_] as more}, ({"NS": _} | None) as old if "".join(more).isdecimal():
            item[name] = {"NS": list(dict.fromkeys([*(old["NS"] if old else ()), *more]))}
        case _:
            return None
    return None if parameters["Key"].keys() & names else item | ({other: values[assigned]} if other else {})


@functools.lru_cache(maxsize=64)
def _is_reserved(name: str) -> bool:
    return name.upper() in ReservedKeywords.get_reserved_keywords()


class DynamoDb:
    def __init__(self, disk: Disk, stream: Stream, meter: Meter, *, strict: bool, keeps_history: bool = False) -> None:
        self._meter = meter
        self._stream = stream
        self._disk = disk
        self._strict = strict
        self._app = MotoApp("dynamodb")
        self._backend: Any = dynamodb_backends[ACCOUNT][REGION]
        self._history = TableHistory(self._backend, is_kept=keeps_history)
        self._in_transaction: set[Address] = set()
        self._journal = journal.Journal(disk, "dynamodb", lambda sent, _: self._app(sent), lambda: [self._backend])

    def restore_made(self) -> None:
        """The tables that CloudFormation has made, with their items."""
        own = set(self._backend.tables)
        self._journal.restore()
        for name in self._backend.tables.keys() - own:
            self.restore(name)

    def restore(self, table_name: str) -> None:
        table, now = self._backend.get_table(table_name), time.time()
        expired: list[Statement] = []
        for key, stored in self._disk.read("SELECT key, item FROM items WHERE table_name = ?", [table_name]):
            item = json.loads(stored)
            if float(item.get(table.ttl.get("AttributeName"), {}).get("N", "inf")) < now:
                expired.append(_statement((table_name, key), None))
            else:
                table.put_item(item, overwrite=True)
        self._disk.tidy(expired)

    def __call__(self, request: Request) -> Response:
        action, parameters = request.headers.get("x-amz-target", "").rpartition(".")[2], json.loads(request.body)
        if action == "ChangeResource":
            return self._change_table(request, parameters["Name"])
        if action == "RestoreTableToPointInTime":
            with self._app.lock:
                return self._history.restore(request, parameters, self._app)
        addresses = list(self._written_by(action, parameters))
        is_transaction = action == "TransactWriteItems"
        with self._app.lock:
            if not self._in_transaction.isdisjoint(addresses):
                return self._conflict(request, addresses, is_transaction)
            if not (self._strict and is_transaction):
                return self._apply(request, action, parameters, addresses)
            self._in_transaction.update(addresses)
        time.sleep(_TRANSACTION_SECONDS)  # on AWS a transaction holds its items for a while
        with self._app.lock:
            self._in_transaction.difference_update(addresses)
            return self._apply(request, action, parameters, addresses)

    def _change_table(self, request: Request, name: str) -> Response:
        emptying = ("DELETE FROM items WHERE table_name = ?", [name])
        with self._app.lock:
            if name not in self._backend.tables:  # an earlier table of this name may have left items
                self._disk.write([emptying])
            response = self._journal.write(request)
            if name not in self._backend.tables:
                self._disk.tidy([emptying])
            return response

    def _conflict(self, request: Request, addresses: list[Address], is_transaction: bool) -> Response:
        if not is_transaction:
            return aws_error(request, 400, "TransactionConflictException", "Transaction is ongoing for the item")
        reasons = [
            {"Code": "TransactionConflict" if address in self._in_transaction else "None"} for address in addresses
        ]
        return aws_error(
            request, 400, "TransactionCanceledException", "Transaction cancelled", CancellationReasons=reasons
        )

    def _apply(self, request: Request, action: str, parameters: Any, addresses: list[Address]) -> Response:
        before = {address: self._read(address) for address in addresses}
        try:
            response = self._call(request, action, parameters, before)
            after = {address: self._read(address) for address in addresses}
            for address, item in after.items():
                self._meter.count_write(before[address], item, in_transaction=action == "TransactWriteItems")
            if not addresses:
                self._meter.count_reads(response)
            if response.status == 200:
                changed = {address: item for address, item in after.items() if item != before[address]}
                streamed = (address for address in changed if address[0] == self._stream.table)
                records = [
                    row for address in streamed for row in self._stream.record(before[address], changed[address])
                ]
                if changed:
                    self._disk.write([*(_statement(*change) for change in changed.items()), *records])
                    self._history.note({address: before[address] for address in changed})
                if records:
                    self._stream.has_news.set()
                return response
        except Exception:
            self._undo(before)
            raise
        self._undo(before)
        return response

    def _call(self, request: Request, action: str, parameters: Any, before: dict[Address, Item | None]) -> Response:
        item = _after_plain_add(parameters, *before.values()) if action == "UpdateItem" and before else None
        if item:
            self._backend.tables[parameters["TableName"]].put_item(item, overwrite=True)
            return Response.json(200, {"Attributes": item})
        if action in _DIRECT and b'{"B' not in request.body.replace(b'{"BOOL', b""):
            handler: Any = DynamoHandler()
            handler.body = handler.params = parameters
            handler.current_account, handler.region = ACCOUNT, REGION
            try:
                result = {key: value for key, value in _DIRECT[action](handler).result.items() if value is not None}
                return Response(200, dynamo_json_dump(result).encode(), {"Content-Type": "application/x-amz-json-1.0"})
            except (ServiceException, HTTPException):
                self._undo(before)  # then let moto produce its usual error
        return self._app(request)

    def _written_by(self, action: str, parameters: Any) -> Iterator[Address]:
        writes = []
        if action in ("PutItem", "UpdateItem", "DeleteItem"):
            writes = [parameters]
        elif action == "TransactWriteItems":
            writes = [write for entry in parameters["TransactItems"] for write in entry.values()]
        elif action == "BatchWriteItem":
            batches = parameters["RequestItems"].items()
            writes = [w | {"TableName": name} for name, batch in batches for entry in batch for w in entry.values()]
        for write in writes:
            if table := self._backend.tables.get(write["TableName"]):
                attributes = write.get("Key") or write["Item"]
                yield table.name, json.dumps([attributes.get(name) for name in table.table_key_attrs])

    def _read(self, address: Address) -> Item | None:
        item = self._backend.tables[address[0]].get_item(*_key(address))
        if item is None:
            return None
        attributes: Item = msgspec.to_builtins(item.to_json()["Attributes"], enc_hook=DynamoType.to_json)
        return attributes

    def _undo(self, before: dict[Address, Item | None]) -> None:
        for address, item in before.items():
            table = self._backend.tables[address[0]]
            if item is None:
                table.delete_item(*[*_key(address), None][:2])  # it may have no range key
            elif item != self._read(address):
                table.put_item(item, overwrite=True)


def _key(address: Address) -> Iterator[DynamoType]:
    return map(DynamoType, msgspec.json.decode(address[1]))


def _statement(address: Address, item: Item | None) -> Statement:
    if item is None:
        return "DELETE FROM items WHERE table_name = ? AND key = ?", address
    return "REPLACE INTO items VALUES (?, ?, ?)", (*address, msgspec.json.encode(item).decode())
