"""Reads Avro's binary encoding into the JSON form, by functions compiled from our schemas.

Only the writer's schema is needed: fields are then matched by name, and those that it lacks take
the model's defaults. The work is bounded by the length of the data, whatever lengths it claims.
"""

import struct
from collections.abc import Callable
from math import isfinite
from typing import Any

from tallyard.formats.schemas import Schema, holds_amounts
from tallyard.model.resources import Resources, decode_hook

Reader = Callable[[bytes, int], tuple[Any, int]]
"""Takes data and a position; gives a value and the position after it."""

DAMAGED = (IndexError, ValueError, struct.error)
"""What a reader raises for bad data. A position past the end means that it was cut, too."""

_MOST_REMEMBERED = 8192
_LONGEST_REMEMBERED = 256
_LENGTHS_TRIED = 8
_DOUBLE = struct.Struct("<d")
_ZERO_BYTE_DEFAULTS = {"boolean": False, "long": 0, "string": "", "array": [], "map": {}}

_STRING = """\
size = data[at]
if size & 129:
    {target}, at = read_string(data, at)
else:
    start = at + 1
    at = start + (size >> 1)
    {target} = data[start:at].decode()"""


def read_long(data: bytes, at: int) -> tuple[int, int]:
    number = data[at]
    if number > 127:
        number &= 127
        for shift in (7, 14, 21, 28, 35, 42, 49, 56, 63):
            at += 1
            byte = data[at]
            if byte < 128:
                break
            number |= (byte & 127) << shift
        number |= byte << shift
        if number >> 64:
            raise ValueError("a number has more than 64 bits")
    return (number >> 1) ^ -(number & 1), at + 1


def _read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = read_long(data, at)
    if not 0 <= size <= len(data) - at:
        raise ValueError(f"a length of {size} does not fit in the data")
    return data[at : at + size], at + size


def _read_string(data: bytes, at: int) -> tuple[str, int]:
    size = data[at]
    if size & 129:
        found, at = _read_bytes(data, at)
        return found.decode(), at
    end = at + 1 + (size >> 1)
    return data[at + 1 : end].decode(), end


def _read_boolean(data: bytes, at: int) -> tuple[bool, int]:
    if data[at] > 1:
        raise ValueError("a boolean is neither 0 nor 1")
    return data[at] == 1, at + 1


def _read_double(data: bytes, at: int) -> tuple[float | str, int]:
    (number,) = _DOUBLE.unpack_from(data, at)
    # As text, NaN and infinity are refused by the model, which then names the field.
    return number if isfinite(number) else str(number), at + _DOUBLE.size


_PRIMITIVES: dict[str, Reader] = {
    "null": lambda _, at: (None, at),
    "boolean": _read_boolean,
    "int": read_long,
    "long": read_long,
    "double": _read_double,
    "bytes": _read_bytes,
    "string": _read_string,
}


def _read_count(data: bytes, at: int) -> tuple[int, int]:
    """Of a block's items. A negative one is followed by the block's size."""
    count, at = read_long(data, at)
    if count < 0:
        count, at = -count, read_long(data, at)[1]
    if not 0 < count <= len(data) - at:
        raise ValueError(f"a count of {count} does not fit in the data")
    return count, at


def _array_reader(read_item: Reader) -> Reader:
    def read_array(data: bytes, at: int) -> tuple[list[Any], int]:
        items = []
        while data[at]:
            count, at = _read_count(data, at)
            for _ in range(count):
                item, at = read_item(data, at)
                items.append(item)
        return items, at + 1

    return read_array


def _map_reader(read_value: Reader, kind: type[dict[str, Any]] = dict) -> Reader:
    def read_map(data: bytes, at: int) -> tuple[dict[str, Any], int]:
        entries = kind()
        while data[at]:
            count, at = _read_count(data, at)
            for _ in range(count):
                size = data[at]
                if size & 129:
                    key, at = _read_string(data, at)
                else:
                    start = at + 1
                    at = start + (size >> 1)
                    key = data[start:at].decode()
                entries[key], at = read_value(data, at)
        return entries, at + 1

    return read_map


def _choice(options: list[Any], data: bytes, at: int) -> tuple[Any, int]:
    index, at = read_long(data, at)
    if not 0 <= index < len(options):
        raise ValueError(f"there is no choice {index} among {len(options)}")
    return options[index], at


def _union_reader(branches: list[Reader]) -> Reader:
    by_byte = {2 * index: read for index, read in enumerate(branches[:64])}

    def read_union(data: bytes, at: int) -> tuple[Any, int]:
        if (read := by_byte.get(data[at])) is not None:
            return read(data, at + 1)
        chosen: tuple[Reader, int] = _choice(branches, data, at)
        rare, at = chosen
        return rare(data, at)

    return read_union


class _Amounts(dict[str, Any]):
    """A map of resources that keeps what it was parsed to, and its size in Avro."""

    __slots__ = ("parsed", "size")
    parsed: Resources | None
    size: int


def parse_amounts(kind: type, value: object) -> Resources:
    """msgspec's hook for what a reader gives."""
    if type(value) is not _Amounts:
        return decode_hook(kind, value)
    if value.parsed is None or type(value.parsed) is not kind:
        value.parsed = decode_hook(kind, value)
    return value.parsed


def _amounts_reader(read_value: Reader) -> Reader:
    """Claims come in few shapes. Encodings are prefix-free, so bytes seen before are enough."""
    read_map = _map_reader(read_value, _Amounts)
    known: dict[bytes, _Amounts] = {}
    sizes: dict[int, list[int]] = {}

    def read_amounts(data: bytes, at: int) -> tuple[_Amounts, int]:
        likely = sizes.setdefault(data[at], [])
        for size in likely:
            if (found := known.get(data[at : at + size])) is not None:
                return found, at + found.size
        new, end = read_map(data, at)
        new.parsed, new.size = None, end - at
        if new.size <= _LONGEST_REMEMBERED:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            known[data[at:end]] = new
            if new.size not in likely:
                likely[:] = [new.size, *likely[: _LENGTHS_TRIED - 1]]
        return new, end

    return read_amounts


def compile_reader(schema: Schema) -> Reader:
    """For a schema of ours. Its defaults are the model's, so the reader may leave them out."""
    return _Compiler().reader(schema)


class _Compiler:
    def __init__(self) -> None:
        self._named = dict(_PRIMITIVES)

    def reader(self, schema: Schema) -> Reader:
        if isinstance(schema, list):
            return _union_reader([*map(self.reader, schema)])
        if isinstance(schema, str):
            return self._named[schema]
        if schema["type"] == "array":
            return _array_reader(self.reader(schema["items"]))
        if schema["type"] == "map":
            read_value = self.reader(schema["values"])
            return _amounts_reader(read_value) if holds_amounts(schema) else _map_reader(read_value)
        if schema["type"] == "enum":
            return lambda data, at: _choice(schema["symbols"], data, at)
        read = self._named[schema["name"]] = self._record_reader(schema)
        return read

    def _record_reader(self, schema: Schema) -> Reader:
        scope: dict[str, Any] = {"read_string": _read_string}
        lines = ["fields = {}"]
        for field in schema["fields"]:
            lines += self._field(field, scope)
        as_array = schema.get("jsonForm") == "array"
        lines.append("return [*fields.values()], at" if as_array else "return fields, at")
        exec("\n".join(["def read_record(data, at):", *_indent(lines)]), scope)
        read: Reader = scope["read_record"]
        return read

    def _field(self, field: Schema, scope: dict[str, Any]) -> list[str]:
        call, kind, target = f"read_{len(scope)}", field["type"], f"fields[{field['name']!r}]"
        scope[call] = self.reader(kind)
        lines = [f"{target}, at = {call}(data, at)"]
        if kind == "string":
            lines = _STRING.format(target=target).splitlines()
        if isinstance(kind, dict) and kind["type"] == "enum":
            tag = [f"{target} = {kind['symbols'][0]!r}", "at += 1"]
            return ["if data[at]:", *_indent(lines), "else:", *_indent(tag)]
        if (isinstance(kind, list) and kind[0] == "null") or _zero_byte_is_default(field):
            return ["if data[at]:", *_indent(lines), "else:", "    at += 1"]
        return lines


def _zero_byte_is_default(field: Schema) -> bool:
    kind = field["type"]["type"] if isinstance(field["type"], dict) else field["type"]
    known = isinstance(kind, str) and kind in _ZERO_BYTE_DEFAULTS and "default" in field
    return known and field["default"] == _ZERO_BYTE_DEFAULTS[kind]


def _indent(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
