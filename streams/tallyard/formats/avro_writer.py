"""Writes the model's values in Avro's binary encoding, by functions compiled from the schemas.

The worker encodes every command and event, and a general library costs as much as the engine
does. Here a record is one expression, and strings, numbers and resources that came up before are
looked up. The tests compare the bytes with those of `avro`.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import cache
from types import NoneType
from typing import Any

from msgspec import Struct, inspect

from tallyard.formats import schemas
from tallyard.formats.schemas import Schema
from tallyard.model.record import Record
from tallyard.model.resources import Measures, Resources

Writer = Callable[[Any], bytes]

_MOST_REMEMBERED = 16_384
_LONGEST_REMEMBERED = 256
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "null": (NoneType,),
    "boolean": (bool,),
    "long": (int,),
    "double": (float,),
    "string": (str, Decimal),
    "array": (tuple, list),
    "map": (dict, Resources, Measures),
}


class _Remembered(dict[Any, bytes]):
    def __init__(self, write: Writer) -> None:
        self.write = write

    def __missing__(self, value: Any) -> bytes:
        data = self.write(value)
        if len(data) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[value] = data
        return data


def _write_long(number: int) -> bytes:
    if not -(2**63) <= number < 2**63:
        raise OverflowError("a whole number may have at most 64 bits")
    rest, digits = (number << 1) ^ (number >> 63), []
    while rest > 127:
        digits.append(rest & 127 | 128)
        rest >>= 7
    digits.append(rest)
    return bytes(digits)


def _write_string(text: str) -> bytes:
    data = text.encode()
    return _longs[len(data)] + data


_longs, _strings = _Remembered(_write_long), _Remembered(_write_string)
_PRIMITIVES: dict[str, Writer] = {
    "null": lambda _: b"",
    "boolean": (b"\0", b"\1").__getitem__,
    "long": _longs.__getitem__,
    "double": struct.Struct("<d").pack,
    "string": _strings.__getitem__,
}


def write_array(items: list[bytes]) -> bytes:
    return b"".join((_longs[len(items)], *items, b"\0")) if items else b"\0"


@cache
def model_types() -> dict[str, inspect.StructType]:
    """Every class that a journal record can hold, by name."""
    return {kind.cls.__name__: kind for kind in _structs_in([inspect.type_info(Record)])}


def _structs_in(kinds: Iterable[inspect.Type]) -> Iterator[inspect.StructType]:
    for kind in kinds:
        match kind:
            case inspect.StructType(fields=fields):
                yield kind
                yield from _structs_in(field.type for field in fields)
            case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
                yield from _structs_in(parts)
            case inspect.VarTupleType(item_type=part) | inspect.DictType(value_type=part):
                yield from _structs_in([part])


@cache
def record_writer(name: str, written: tuple[str, ...] = ()) -> Callable[..., bytes]:
    """The writer of a named record. The fields `written` come as further arguments, in bytes."""
    schema = schemas.by_name()[name]
    scope: dict[str, Any] = {"join": b"".join, "longs": _longs, "strings": _strings}
    parts = [
        field["name"] if field["name"] in written else _expression(field["type"], value, scope)
        for field, value in zip(schema["fields"], _values_of(schema), strict=True)
    ]
    source = f"lambda {', '.join(('value', *written))}: join(({', '.join(parts)},))"
    writer: Callable[..., bytes] = eval(compile(source, f"<write {name}>", "eval"), scope)
    return writer


def _values_of(schema: Schema) -> list[str]:
    """For each field of a record, the expression that takes it from `value`."""
    names = [field["name"] for field in schema["fields"]]
    if schema.get("jsonForm") == "array":
        return [f"value[{index}]" for index in range(len(names))]
    kind = model_types()[schema["name"]]
    values = {field.encode_name: f"value.{field.name}" for field in kind.fields}
    if kind.tag_field:
        values[kind.tag_field] = "None"
    if differing := values.keys() ^ set(names):
        raise RuntimeError(f"{schema['name']}: model and schema differ in {sorted(differing)}")
    return [values[name] for name in names]


def _expression(schema: Schema, value: str, scope: dict[str, Any]) -> str:
    if schema in ("long", "string"):
        return f"{schema}s[{value}]"
    if schema == "boolean":
        return rf"b'\1' if {value} else b'\0'"
    if isinstance(schema, dict) and schema["type"] == "enum":
        return r"b'\0'"  # The only enums are the tags, with one symbol each.
    call = f"write_{len(scope)}"
    if isinstance(schema, list) and schema[0] == "null" and len(schema) == 2:
        return rf"b'\0' if {value} is None else b'\2' + ({_expression(schema[1], value, scope)})"
    scope[call] = writer_of(schema)
    if isinstance(schema, dict) and not schemas.holds_amounts(schema):
        return rf"{call}({value}) if {value} else b'\0'"
    return f"{call}({value})"


def writer_of(schema: Schema) -> Writer:
    if isinstance(schema, list):
        return _union_writer(schema)
    if isinstance(schema, str):
        return _PRIMITIVES.get(schema) or record_writer(schema)
    if schema["type"] == "array":
        write_item = writer_of(schema["items"])
        return lambda items: write_array([*map(write_item, items)])
    write = writer_of(schema["values"])

    def write_map(entries: dict[str, Any]) -> bytes:
        return write_array([_strings[key] + write(value) for key, value in entries.items()])

    if not schemas.holds_amounts(schema):
        return write_map
    known = _Remembered(lambda resources: write_map(resources.to_json()))
    return lambda value: write_map(value) if type(value) is dict else known[value]


def branches(union: list[Schema]) -> dict[type, tuple[bytes, Writer]]:
    """For each Python type, the index that marks its branch, and the branch's writer."""
    found: dict[type, tuple[bytes, Writer]] = {}
    for index, branch in enumerate(union):
        write = writer_of(branch)
        for kind in _python_types(branch if isinstance(branch, str) else branch["type"]):
            found[kind] = _longs[index], _write_decimal if kind is Decimal else write
    return found


def _python_types(name: str) -> tuple[type, ...]:
    if name in _PYTHON_TYPES:
        return _PYTHON_TYPES[name]
    kind: type[Struct] | None = model_types()[name].cls if name in model_types() else None
    return (kind,) if kind else _PYTHON_TYPES["array"]


def _write_decimal(number: Decimal) -> bytes:
    return _write_string(str(number))


def _union_writer(union: list[Schema]) -> Writer:
    by_type = branches(union)

    def write_union(value: object) -> bytes:
        index, write = by_type[type(value)]
        return index + write(value)

    return write_union
