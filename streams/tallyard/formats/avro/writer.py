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
from typing import Any, NoReturn

from msgspec import NODEFAULT, Struct, inspect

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


class DoesNotFit(Exception):
    """The value has a field or a type that the schema lacks. A later schema may have it."""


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


def _write_bytes(data: bytes) -> bytes:
    return _longs[len(data)] + data


def _write_string(text: str) -> bytes:
    data = text.encode()
    return _longs[len(data)] + data


_longs, _strings = _Remembered(_write_long), _Remembered(_write_string)
_PRIMITIVES: dict[str, Writer] = {
    "null": lambda _: b"",
    "boolean": (b"\0", b"\1").__getitem__,
    "int": _longs.__getitem__,
    "long": _longs.__getitem__,
    "double": struct.Struct("<d").pack,
    "bytes": _write_bytes,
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


class _ByType(dict[type, tuple[bytes, Writer]]):
    def __missing__(self, kind: type) -> NoReturn:
        raise DoesNotFit


class Writers:
    """Of the records that one self-contained schema defines. It may be older than the model."""

    def __init__(self, schema: Schema) -> None:
        self._named = schemas.records(schema)
        self._compiled: dict[tuple[str, tuple[str, ...]], Callable[..., bytes]] = {}

    def record(self, name: str, written: tuple[str, ...] = ()) -> Callable[..., bytes]:
        """The fields `written` come as further arguments, in bytes."""
        if (name, written) not in self._compiled:
            self._compiled[name, written] = self._compile(self._named[name], written)
        return self._compiled[name, written]

    def _compile(self, schema: Schema, written: tuple[str, ...]) -> Callable[..., bytes]:
        scope: dict[str, Any] = {"join": b"".join, "longs": _longs, "strings": _strings}
        parts = [
            field["name"] if field["name"] in written else self._source(field["type"], value, scope)
            for field, value in zip(schema["fields"], _values_of(schema), strict=True)
        ]
        body = f"join(({', '.join(parts)},))"
        if conditions := _newer_fields_unset(schema, scope):
            scope["refuse"] = _refuse
            body = f"{body} if {' and '.join(conditions)} else refuse()"
        source = f"lambda {', '.join(('value', *written))}: {body}"
        code = compile(source, f"<write {schema['name']}>", "eval")
        writer: Callable[..., bytes] = eval(code, scope)
        return writer

    def _source(self, schema: Schema, value: str, scope: dict[str, Any]) -> str:
        """The expression that writes one field."""
        if schema in ("long", "string"):
            return f"{schema}s[{value}]"
        if schema == "boolean":
            return rf"b'\1' if {value} else b'\0'"
        kind = schema["type"] if isinstance(schema, dict) else None
        if kind == "enum":
            return r"b'\0'"  # The only enums are the tags, with one symbol each.
        if isinstance(schema, list) and schema[0] == "null" and len(schema) == 2:
            inner = self._source(schema[1], value, scope)
            return rf"b'\0' if {value} is None else b'\2' + ({inner})"
        call = f"write_{len(scope)}"
        scope[call] = self.writer_of(schema)
        if kind in ("array", "map") and not schemas.holds_amounts(schema):
            return rf"{call}({value}) if {value} else b'\0'"
        return f"{call}({value})"

    def writer_of(self, schema: Schema) -> Writer:
        if isinstance(schema, list):
            return self._union_writer(schema)
        if isinstance(schema, str):
            return _PRIMITIVES.get(schema) or self.record(schema)
        if schema["type"] == "record":
            return self.record(schema["name"])
        if schema["type"] == "array":
            write_item = self.writer_of(schema["items"])
            return lambda items: write_array([*map(write_item, items)])
        write = self.writer_of(schema["values"])

        def write_map(entries: dict[str, Any]) -> bytes:
            return write_array([_strings[key] + write(value) for key, value in entries.items()])

        if not schemas.holds_amounts(schema):
            return write_map
        known = _Remembered(lambda resources: write_map(resources.to_json()))
        return lambda value: write_map(value) if type(value) is dict else known[value]

    def branches(self, union: list[Schema]) -> dict[type, tuple[bytes, Writer]]:
        """For each Python type, the index that marks its branch, and the branch's writer."""
        found = _ByType()
        for index, branch in enumerate(union):
            write = self.writer_of(branch)
            name = branch if isinstance(branch, str) else branch.get("name", branch["type"])
            for kind in _python_types(name):
                found[kind] = _longs[index], _write_decimal if kind is Decimal else write
        return found

    def _union_writer(self, union: list[Schema]) -> Writer:
        by_type = self.branches(union)

        def write_union(value: object) -> bytes:
            index, write = by_type[type(value)]
            return index + write(value)

        return write_union


def _values_of(schema: Schema) -> list[str]:
    """For each field of a record, the expression that takes it from `value`."""
    names = [field["name"] for field in schema["fields"]]
    if schema.get("jsonForm") == "array":
        return [f"value[{index}]" for index in range(len(names))]
    kind = model_types().get(schema["name"])
    renamed = {field.encode_name: field.name for field in kind.fields} if kind else {}
    return [f"value.{renamed.get(name, name)}" for name in names]


def _newer_fields_unset(schema: Schema, scope: dict[str, Any]) -> list[str]:
    """Conditions that each field which the model has, and the schema lacks, is at its default."""
    kind, conditions = model_types().get(schema["name"]), []
    names = {field["name"] for field in schema["fields"]}
    for field in kind.fields if kind else ():
        if field.encode_name in names:
            continue
        if field.required:
            raise RuntimeError(f"{schema['name']}.{field.name} is new, and so needs a default")
        value, default = f"value.{field.name}", f"default_{field.name}"
        scope[default] = field.default_factory() if field.default is NODEFAULT else field.default
        # 1.0 equals 1, but has other JSON, and so gives another hash.
        equal = f"type({value}) is type({default}) and {value} == {default}"
        conditions.append(f"({value} is {default} or {equal})")
    return conditions


def _refuse() -> NoReturn:
    raise DoesNotFit


def _python_types(name: str) -> tuple[type, ...]:
    if name in _PYTHON_TYPES:
        return _PYTHON_TYPES[name]
    kind: type[Struct] | None = model_types()[name].cls if name in model_types() else None
    return (kind,) if kind else _PYTHON_TYPES["array"]


def _write_decimal(number: Decimal) -> bytes:
    return _write_string(str(number))
