"""moto's tables, items and conditions, made as cheap for a large table as for a small one."""

import bisect
import functools
import itertools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from moto.dynamodb import responses
from moto.dynamodb.comparisons import AttributeValue, ConditionExpressionParser, Func, Op, OpDefault
from moto.dynamodb.exceptions import ItemSizeTooLarge
from moto.dynamodb.models.dynamo_type import DynamoType, Item, LimitedSizeDict
from moto.dynamodb.models.table import RESULT_SIZE_LIMIT, StreamShard, Table
from moto.dynamodb.models.utilities import dynamo_to_dict

_MAX_ITEM_BYTES = 405_000  # moto's own limit, which is just under AWS's
_VALUE = operator.attrgetter("value")
_query, _init = Table.query, Table.__init__
_init_value, _size, _cast = DynamoType.__init__, DynamoType.size, vars(DynamoType)["cast_value"].fget
_lex, _parse = ConditionExpressionParser._lex_condition_expression, ConditionExpressionParser.parse


def install() -> None:
    # A transaction copies whole tables to undo itself. `DynamoDb` undoes only the items that it touched.
    Table.__deepcopy__ = lambda self, memo: self  # type: ignore[attr-defined]
    # moto's stream keeps every record in memory, doubles some, and leaks those of cancelled transactions.
    StreamShard.add = lambda self, old, new: None  # type: ignore[method-assign]
    Table.__init__ = _make_table  # type: ignore[method-assign,assignment]
    Table.query = _query_one_partition  # type: ignore[method-assign,assignment]
    ConditionExpressionParser._lex_condition_expression = lambda self: deque(_lexed(self.condition_expression))  # type: ignore[method-assign]
    ConditionExpressionParser.parse = _parse_once  # type: ignore[method-assign,assignment]
    Item.__init__ = _make_item  # type: ignore[method-assign,assignment]
    # moto asks a string whether it is each of the other types, whenever it makes, measures or compares one.
    DynamoType.__init__, DynamoType.size = _make_value, _size_of_value  # type: ignore[method-assign,assignment]
    DynamoType.cast_value = property(lambda self: self.value if self.type == "S" else _cast(self))  # type: ignore[method-assign,assignment]
    responses.dynamo_to_dict = _plain  # type: ignore[attr-defined]


class _Partition(dict[Any, Any]):
    """Items by range key. It keeps the keys in order too, so that a query need not look at them all."""

    def __init__(self) -> None:
        self.order: list[Any] = []

    def __setitem__(self, key: Any, item: Any) -> None:
        if key not in self:
            bisect.insort(self.order, key, key=_VALUE)
        super().__setitem__(key, item)

    def pop(self, key: Any, *default: Any) -> Any:
        if key in self:
            del self.order[bisect.bisect_left(self.order, key.value, key=_VALUE)]
        return super().pop(key, *default)

    def from_key(self, first: str, after: str, is_wanted: Callable[[str], bool]) -> Iterator[Any]:
        start = max(bisect.bisect_left(self.order, first, key=_VALUE), bisect.bisect(self.order, after, key=_VALUE))
        keys = map(self.order.__getitem__, range(start, len(self.order)))
        return (self[key] for key in itertools.takewhile(lambda key: is_wanted(key.value), keys))


def _make_table(table: Any, *args: Any, **named: Any) -> None:
    _init(table, *args, **named)
    if table.range_key_type == "S":
        table.items.default_factory = _Partition


def _make_item(item: Any, hash_key: DynamoType, range_key: DynamoType | None, attrs: dict[str, Any]) -> None:
    """moto measures the whole item again for each attribute that it adds."""
    item.hash_key, item.range_key = hash_key, range_key
    item.attrs = LimitedSizeDict({sys.intern(name): DynamoType(value) for name, value in attrs.items()})
    if item.size() > _MAX_ITEM_BYTES:
        raise ItemSizeTooLarge


def _make_value(value: Any, typed: Any) -> None:
    if type(typed) is dict and len(typed) == 1 and "S" in typed:
        value.type, value.value = "S", typed["S"]
    else:
        _init_value(value, typed)


def _size_of_value(value: Any) -> int:
    if value.type == "S" and type(value.value) is str and value.value.isascii():
        return len(value.value)
    return _size(value)


def _plain(obj: Any) -> Any:
    """moto runs an import statement for each value of a reply."""
    if type(obj) is str:
        return obj
    if type(obj) is DynamoType and obj.type in ("S", "N"):
        return {obj.type: obj.value}
    if type(obj) is Item:
        return _plain(obj.to_json())
    if type(obj) is dict:
        return {key: _plain(value) for key, value in obj.items()}
    return list(map(_plain, obj)) if type(obj) is list else dynamo_to_dict(obj)


def _parse_once(parser: Any) -> Any:
    """moto parses the condition of each write in a transaction three times, and most differ only in their strings."""
    values = parser.expression_attribute_values or {}
    if not parser.condition_expression or any(value.keys() != {"S"} for value in values.values()):
        return _parse(parser)
    names = tuple((parser.expression_attribute_names or {}).items())
    condition, names_found, values_found = _parsed(parser.condition_expression, names, tuple(values))
    parser.expr_attr_names_found += names_found
    parser.expr_attr_values_found += values_found
    return _with_values(condition, values)


@functools.lru_cache(maxsize=128)
def _parsed(condition: str, names: tuple[tuple[str, str], ...], values: tuple[str, ...]) -> tuple[Any, Any, Any]:
    """Each value in the tree is its own placeholder."""
    parser = ConditionExpressionParser(condition, dict(names), {name: {"S": name} for name in values})
    return _parse(parser), parser.expr_attr_names_found, parser.expr_attr_values_found


def _with_values(node: Any, values: dict[str, Any]) -> Any:
    if isinstance(node, AttributeValue):
        return AttributeValue(values[node.value])
    if isinstance(node, list | tuple):
        return [_with_values(each, values) for each in node]
    if not isinstance(node, Op | Func):
        return node
    filled = object.__new__(type(node))
    vars(filled).update({name: _with_values(part, values) for name, part in vars(node).items()})
    return filled


@functools.lru_cache(maxsize=64)
def _lexed(condition: str) -> tuple[Any, ...]:
    return tuple(_lex(ConditionExpressionParser(condition, None, None)))


def _query_one_partition(table: Any, *args: Any, **conditions: Any) -> Any:
    """moto looks through the whole table and copies what it finds, which a plain query does not need."""
    hash_key, comparison, values, limit, start, forward, projection, index, _, filter_ = args
    is_plain = table.range_key_type == "S" and forward is not False and comparison in (None, "BEGINS_WITH", "BETWEEN")
    is_plain = is_plain and table.items.default_factory is _Partition
    if not is_plain or projection or index or not isinstance(filter_, OpDefault) or len(conditions) > 2:
        return _query(table, *args, **conditions)
    first = values[0].value if comparison else ""

    def is_wanted(key: str) -> bool:
        return bool(key <= values[1].value) if comparison == "BETWEEN" else key.startswith(first)

    after = start[table.range_key_attr]["S"] if start else ""
    page: list[Any] = []
    size = 0
    for item in table.items.get(hash_key, _Partition()).from_key(first, after, is_wanted):
        size += item.size()
        if len(page) == limit or size > RESULT_SIZE_LIMIT:
            return page, len(page), table._get_last_evaluated_key(page[-1], None)
        page.append(item)
    return page, len(page), None
