"""Messages as the values of Kafka records: Avro, whose first bytes name its schema.

A message is written in the oldest schema that can carry it, so a reader of an earlier release can
read everything that uses nothing newer.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Protocol, get_args

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import force_setattr

from tallyard.formats import schemas
from tallyard.formats.avro.layout import (
    SINGLE_OBJECT,
    Layout,
    Unreadable,
    known_layouts,
    layout_for,
    versions,
)
from tallyard.formats.avro.reader import DAMAGED, parse_amounts
from tallyard.formats.avro.resolution import match_fields
from tallyard.formats.avro.writer import DoesNotFit, Writer, model_types, write_array
from tallyard.formats.json_form import UNREADABLE, check_format, json_decoder, shorten
from tallyard.formats.schemas import Schema
from tallyard.model.commands import AnyCommand, Command, UnknownCommand
from tallyard.model.record import Record

CONFLUENT = b"\0"
HEADER_SIZE, CONFLUENT_HEADER_SIZE = 10, 5

_COMMANDS = {kind.__struct_config__.tag: kind for kind in get_args(AnyCommand)}
_json_fields = json_decoder(dict[str, Any])


class UnknownSchema(Unreadable):
    """Nobody has published or registered the schema. Somebody may do so later."""

    PREFIX = "unknown schema: "

    def __init__(self, cause: str) -> None:
        super().__init__(self.PREFIX + cause)


class SchemaSource(Protocol):
    def find(self, header: bytes) -> Layout:
        """The layout of a header that is not one of ours. Raises `Unreadable` if there is none."""


def is_avro(value: bytes) -> bool:
    return value.startswith((SINGLE_OBJECT, CONFLUENT))


def header_of(value: bytes) -> bytes | None:
    """The bytes that name a value's schema; None unless it is framed as Avro."""
    size = CONFLUENT_HEADER_SIZE if value.startswith(CONFLUENT) else HEADER_SIZE
    return value[:size] if is_avro(value) and len(value) >= size else None


def foreign_headers(values: Iterable[bytes | None]) -> set[bytes]:
    """The headers among these values that only a `SchemaSource` can explain."""
    starts = {value[:HEADER_SIZE] for value in values if value}.difference(known_layouts())
    return {header for start in starts if (header := header_of(start))}


def layout_of(value: bytes, source: SchemaSource | None = None) -> tuple[Layout, int]:
    """The layout that a value's header names, and where its body starts."""
    if layout := known_layouts().get(value[:HEADER_SIZE]):
        return layout, HEADER_SIZE
    if (header := header_of(value)) is None:
        raise Unreadable("not an Avro message: expected the bytes C3 01 and a fingerprint")
    if source is None:
        raise no_source_for(header)
    return source.find(header), len(header)


def no_source_for(header: bytes) -> UnknownSchema:
    if header.startswith(CONFLUENT):
        return UnknownSchema("this looks like Confluent's framing, which needs --schema-registry")
    return UnknownSchema(f"none has the fingerprint {header[2:].hex()}; upgrade Tallyard")


@cache
def _writers(kind: type) -> tuple[tuple[bytes, Writer], ...]:
    """The header and writer of each of a message's schemas, oldest first."""
    for stem in schemas.messages():
        if schemas.sources()[stem]["name"] == kind.__name__:
            return tuple((one.header, one.writers.record(kind.__name__)) for one in versions(stem))
    raise RuntimeError(f"{kind.__name__} is not a message of its own, or has no schema")


def encode(message: Struct) -> bytes:
    """An event, a command or a journal record, in Avro's single-object encoding."""
    for header, write in _writers(type(message)):
        try:
            return header + write(message)
        except DoesNotFit:
            pass
    raise DoesNotFit


def encode_body(message: Struct) -> bytes:
    """In today's schema and with no header, as in a container file."""
    return _writers(type(message))[-1][1](message)


def is_first_format(message: Struct, encoded: bytes) -> bool:
    """Whether every release can read what `encode` made of this message."""
    kind = type(message)
    return kind.__name__ in _first_messages() and encoded.startswith(_writers(kind)[0][0])


@cache
def _first_messages() -> frozenset[str]:
    return frozenset(schemas.records(schemas.released_versions("record")[0]))


class _Branches(dict[type, tuple[bytes, bytes, Writer]]):
    """For each class in a list of one record schema: its index, its own header, its writer."""

    def __init__(self, layout: Layout, field: str) -> None:
        self._named = schemas.records(layout.schema)
        [array] = [one["type"] for one in layout.schema["fields"] if one["name"] == field]
        self._branches = layout.writers.branches(array["items"])

    def __missing__(self, kind: type) -> tuple[bytes, bytes, Writer]:
        index, write = self._branches[kind]
        self[kind] = index, Layout(schemas.written_out(kind.__name__, self._named)).header, write
        return self[kind]


class _RoundWriter:
    def __init__(self, layout: Layout) -> None:
        self._header = layout.header
        self._events, self._commands = _Branches(layout, "events"), _Branches(layout, "commands")
        self._write = layout.writers.record("Record", ("events", "commands"))

    def write(self, record: Record, values: Sequence[bytes | None]) -> tuple[bytes, list[bytes]]:
        events, commands, alone = [], [], []
        for event, value in zip(record.events, values, strict=True):
            index, header, write = self._events[type(event)]
            reusable = value is not None and value[:HEADER_SIZE] == header
            events.append(index + (value[HEADER_SIZE:] if value and reusable else write(event)))
        for command in record.commands:
            index, header, write = self._commands[type(command)]
            body = write(command)
            commands.append(index + body)
            is_oldest = header == _writers(type(command))[0][0]
            alone.append(header + body if is_oldest else encode(command))
        return self._header + self._write(record, write_array(events), write_array(commands)), alone


@cache
def _round_writers() -> list[_RoundWriter]:
    return [*map(_RoundWriter, versions("record"))]


def encode_round(record: Record, values: Sequence[bytes | None] = ()) -> tuple[bytes, list[bytes]]:
    """A journal record and each of its commands, as `encode` gives them, but faster.

    `values` may give, for each event, the bytes that `read_event` made it from. They are copied
    into the record, so give None for an event that was changed after it was read.
    """
    for writer in _round_writers():
        try:
            return writer.write(record, values or [None] * len(record.events))
        except DoesNotFit:
            pass
    raise DoesNotFit


def decode_command(value: bytes, source: SchemaSource | None = None) -> AnyCommand | UnknownCommand:
    """A later version's new fields are dropped; its new values and types are passed on."""
    if value.startswith(b"{"):
        try:
            fields = _json_fields.decode(value)
        except UNREADABLE as error:
            raise Unreadable(f"not a command: {shorten(error)}") from None
    else:
        layout, start = layout_of(value, source)
        fields = layout.read(value, start)
    if (kind := _COMMANDS.get(str(fields.get("type")))) is None:
        return _unknown_command(fields)
    try:
        command: AnyCommand = _convert(fields, kind)
    except Unreadable:
        command = _newer_command(fields, model_types()[kind.__name__])
    return command


def _unknown_command(fields: dict[str, Any]) -> UnknownCommand:
    common = {name: fields.get(name) for name in ("type", *Command.__struct_fields__)}
    try:
        return msgspec.convert(common | {"fields": fields}, UnknownCommand)
    except msgspec.ValidationError:
        raise Unreadable(f"not a command: its type is {shorten(common['type'], 60)}") from None


def _newer_command(fields: dict[str, Any], kind: inspect.StructType) -> AnyCommand:
    fields, choices = match_fields(fields, kind, drop_unknown=True), {}
    for field in kind.fields:
        options = getattr(field.type, "types", (field.type,))
        known = [one.values[0] for one in options if isinstance(one, inspect.LiteralType)]
        if known and isinstance(fields.get(field.encode_name), str):
            choices[field.name], fields[field.encode_name] = fields[field.encode_name], known[0]
    command: AnyCommand = _convert(fields, kind.cls)
    for name, choice in choices.items():
        force_setattr(command, name, choice)
    return command


def decode_record(value: bytes) -> Record:
    # A short command would spend much of its time on the fingerprints of every other schema.
    layout = next((one for one in versions("record") if value.startswith(one.header)), None)
    layout, start = (layout, HEADER_SIZE) if layout else layout_of(value)
    return _to_record(layout.read(value, start))


def record_reader(schema: Schema) -> Callable[[bytes, int], tuple[Record, int]]:
    """For a container file, which brings its own schema: reads the record at a position."""
    read = layout_for(schema).reader

    def read_record(data: bytes, at: int) -> tuple[Record, int]:
        try:
            fields, at = read(data, at)
        except DAMAGED as error:
            raise Unreadable(f"damaged Avro: {shorten(error)}") from None
        if at > len(data):
            raise Unreadable("damaged Avro: it is cut short")
        return _to_record(fields), at

    return read_record


def _to_record(fields: object) -> Record:
    if isinstance(fields, dict) and isinstance(version := fields.get("format"), int):
        check_format(version)
    record: Record = _convert(fields, Record)
    return record


def _convert(fields: object, kind: type) -> Any:
    try:
        return msgspec.convert(fields, kind, dec_hook=parse_amounts)
    except msgspec.ValidationError as error:
        raise Unreadable(f"not a valid {kind.__name__.lower()}: {shorten(error)}") from None
