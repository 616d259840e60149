"""The most that a compiled selector could cost, worked out before it ever runs.

The CEL library limits loop steps but not the size of values, which a selector can double at each
step. It also walks a map in an order that differs between processes, which must reach no answer.
This reads the checked expression (`cel.expr.CheckedExpr`, in protobuf's wire format).
"""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

from tallyard.model.structured import MAX_ATTRIBUTE_LENGTH, MAX_ATTRIBUTES

_DEEPEST = 120
_LONGEST_RANGE = 1_000_000
_LONGEST_NUMBER = 400
_PICKS = {"_[_]", "_[?_]", "_?._", "first", "last"}
_SCALAR = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "_&&_", "_||_", "!_", "@in", "size"}
_SCALAR |= {"@not_strictly_false", "startsWith", "endsWith", "hasValue", "compareTo"}
_PAIRWISE = {"matches", "contains", "indexOf", "lastIndexOf", "find", "findAll", "replace"}
_PAIRWISE |= {"distinct", "sets.contains", "sets.equivalent", "sets.intersects"}
_ORDER_BLIND = {"size", "@in", "min", "max", "sort", "sets.contains", "sets.equivalent"}
_ORDER_BLIND |= {"sets.intersects"}
_MAKE_LISTS = {b"split", b"findAll", b"lists.range", b"sort"}


class _Size(NamedTuple):
    """Bounds on a value's length and on each of its items."""

    length: int
    item: "_Size | None" = None
    shuffled: bool = False
    """A list made by walking what may be a map."""

    def weight(self) -> int:
        return self.length * (1 + self.item.weight() if self.item else 1)


_ONE = _Size(1)
_WORD = _Size(MAX_ATTRIBUTE_LENGTH)
_DEVICE = _Size(3, _Size(MAX_ATTRIBUTES, _Size(MAX_ATTRIBUTES, _WORD)))
_Scope = dict[bytes, _Size]


class _Message:
    def __init__(self, data: bytes) -> None:
        self.parts: dict[int, list[bytes]] = defaultdict(list)
        self.numbers: dict[int, int] = {}
        at = 0
        while at < len(data):
            key, at = _varint(data, at)
            number, kind = divmod(key, 8)
            if kind == 0:
                self.numbers[number], at = _varint(data, at)
            else:
                length, at = _varint(data, at) if kind == 2 else (8 if kind == 1 else 4, at)
                self.parts[number].append(data[at : at + length])
                at += length

    def part(self, number: int) -> bytes:
        return b"".join(self.parts[number])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def worst_cost(serialized: bytes) -> int:
    """One for each operation, and one for each ten characters or items that it handles.

    Raises ValueError for a selector that is too deep, or whose answer could vary.
    """
    root = _Message(_Message(serialized).part(2)).part(4)
    return _estimate(root, {b"device": _DEVICE}, 0)[0]


def _estimate(data: bytes, scope: _Scope, depth: int) -> tuple[int, _Size]:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    kind, body = next(((n, _Message(p[0])) for n, p in _Message(data).parts.items()), (0, None))
    if body is None:
        return 0, _ONE
    if kind == 3:  # a constant
        return 0, _Size(max(1, len(body.part(6)), len(body.part(7))))
    if kind == 4:  # a name
        return 1, scope.get(body.part(1).lstrip(b"."), _ONE)
    if kind == 9:
        return _loop(body, scope, depth + 1)
    if kind == 8:  # a map
        entries = map(_Message, body.parts[2])
        children = [entry.part(number) for entry in entries for number in (3, 4)]
    else:
        children = body.parts[1] + (body.parts[3] if kind == 6 else [])
    found = [_estimate(child, scope, depth + 1) for child in children]
    cost, sizes = 1 + sum(cost for cost, _ in found), [size for _, size in found]
    function = body.part(2).decode() if kind == 6 else ""
    if function not in _ORDER_BLIND and any(size.shuffled for size in sizes):
        raise ValueError("a list made from a map has no fixed order; `sort()` it first")
    if kind == 5:  # a field
        is_driver = sizes[0] == _DEVICE and body.part(2) == b"driver"
        return cost, _WORD if is_driver else sizes[0].item or _ONE
    if kind != 6:  # a list or a map
        return cost, _Size(len(sizes), reduce(_either, sizes, _ONE))
    if function == "lists.range":
        length = _Message(_Message(children[0]).part(3)).numbers.get(3, _LONGEST_RANGE)
        return cost + length, _Size(length, _ONE)
    work, size = _call(function, sizes)
    return cost + work // 10, size


def _call(function: str, sizes: list[_Size]) -> tuple[int, _Size]:
    first, last = (sizes[0], sizes[-1]) if sizes else (_ONE, _ONE)
    widest = reduce(_either, sizes, _ONE)
    if function in _PICKS:
        return 0, first.item or _ONE
    if function in ("_?_:_", "or", "orValue", "value", "dyn", "optional.of"):
        return 0, widest
    work = sum(size.weight() for size in sizes)
    if function in _SCALAR:
        return 0 if function == "size" else work, _ONE
    if function in _PAIRWISE:
        work += first.weight() * widest.weight() // 10
    if function == "_+_":
        size = _Size(first.length + last.length, widest.item)
    elif function == "cel.@mapInsert":
        added = _Size(1, reduce(_either, sizes[1:])) if len(sizes) == 3 else last
        return added.weight(), _Size(first.length + added.length, _either(first, added).item)
    elif function == "replace":
        size = _Size((first.length + 1) * (max(size.length for size in sizes[1:]) + 1))
    elif function == "join":
        size = _Size(first.weight() + (first.length * last.length if sizes[1:] else 0))
    elif function in ("split", "findAll"):
        return work + 2 * first.length, _Size(first.length + 1, first)
    elif function == "flatten":
        size = _Size(first.weight(), _Size(first.weight(), first.item))
    elif function == "format":
        size = _Size(work + first.length * _LONGEST_NUMBER + 8 * last.weight())
    elif function in ("strings.quote", "bytes"):
        size = _Size(4 * first.length + 2)
    else:
        size = _either(widest, _Size(32))
    return work + size.length, size


def _loop(body: _Message, scope: _Scope, depth: int) -> tuple[int, _Size]:
    range_cost, over = _estimate(body.part(2), scope, depth)
    start_cost, start = _estimate(body.part(4), scope, depth)
    each = _either(over.item or _ONE, _WORD)  # an item, or a map's key
    inner = scope | {body.part(3): start, body.part(1): each, body.part(8): each}
    step_cost, stepped = _estimate(body.part(6), inner, depth)
    # Macros only append to their result, so it grows by at most the same in every step.
    grown = start.length + over.length * max(0, stepped.length - start.length)
    makes_list = 7 in _Message(body.part(4)).parts and not _is_list(body.part(2))
    shuffled = start.shuffled or (makes_list and over.length > 0)
    total = _Size(grown, _either(start, stepped).item, shuffled)
    result_cost, result = _estimate(body.part(7), scope | {body.part(3): total}, depth)
    return range_cost + start_cost + over.length * (step_cost + 2) + result_cost, result


def _is_list(data: bytes) -> bool:
    """Whether it is plainly one."""
    parts = _Message(data).parts
    return 7 in parts or _Message(b"".join(parts[6])).part(2) in _MAKE_LISTS


def _either(one: _Size, other: _Size) -> _Size:
    item = _either(one.item, other.item) if one.item and other.item else one.item or other.item
    return _Size(max(one.length, other.length), item)
