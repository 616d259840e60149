"""Messages as the values of Kafka records: Avro, whose first bytes name its schema."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import Any, Protocol, get_args

import msgspec
from msgspec import Struct

from tallyard.errors import TallyardError
from tallyard.formats import schemas
from tallyard.formats.avro_reader import DAMAGED, Reader, compile_reader, parse_amounts
from tallyard.formats.avro_writer import Writer, branches, model_types, record_writer, write_array
from tallyard.formats.json_form import check_format, command_from_json, shorten
from tallyard.formats.schemas import Schema
from tallyard.model.commands import AnyCommand
from tallyard.model.events import InputEvent
from tallyard.model.record import Record

SINGLE_OBJECT, CONFLUENT = b"\xc3\x01", b"\0"
HEADER_SIZE, CONFLUENT_HEADER_SIZE = 10, 5

_COMMANDS = {kind.__struct_config__.tag: kind for kind in get_args(AnyCommand)}
_INPUT_EVENTS = frozenset(get_args(InputEvent))
_LEADING_FIELDS = ("type", "pool", "time", "id", "claim")


class Unreadable(TallyardError):
    """The bytes are not a message. Trying again will not help."""


class Layout:
    """How to read what was written with one schema."""

    def __init__(self, schema: Schema, *, ours: bool, references: tuple[Schema, ...] = ()) -> None:
        self.schema, self._ours, self._references = schema, ours, references
        name = schema.get("name") if isinstance(schema, dict) else None
        kind = model_types().get(str(name).rpartition(".")[2])
        self._tag = kind and kind.tag

    @cached_property
    def reader(self) -> Reader:
        return compile_reader(self.schema, ours=self._ours, references=self._references)

    @cached_property
    def _leading_reader(self) -> Reader:
        fields = self.schema.get("fields", ()) if isinstance(self.schema, dict) else ()
        leading = [*takewhile(lambda field: field["name"] in _LEADING_FIELDS, fields)]
        return compile_reader({"type": "record", "name": "_", "fields": leading}, ours=False)

    def read(self, value: bytes, start: int) -> dict[str, Any]:
        """The message in its JSON form, not yet validated."""
        try:
            fields, end = self.reader(value, start)
        except IndexError:
            end = len(value) + 1
        except DAMAGED as error:
            raise Unreadable(f"damaged Avro: {shorten(error)}") from None
        if end != len(value):
            extra = f"{len(value) - end} bytes follow the message"
            raise Unreadable(f"damaged Avro: {'it is cut short' if end > len(value) else extra}")
        if type(fields) is not dict:
            raise Unreadable("an Avro message must be a record")
        if self._tag and "type" not in fields:
            fields["type"] = self._tag
        return fields

    def read_leading(self, value: bytes, start: int) -> dict[str, Any]:
        """What can be learnt cheaply of a message that is damaged or too large."""
        try:
            fields, end = self._leading_reader(value, start)
        except (*DAMAGED, KeyError, TypeError):
            return {}
        return fields if end <= len(value) else {}


class SchemaSource(Protocol):
    def layout(self, schema_id: int) -> Layout: ...


@cache
def _current() -> dict[bytes, Layout]:
    return _by_header([schemas.standalone(stem) for stem in schemas.messages()])


@cache
def _released() -> dict[bytes, Layout]:
    return _by_header([*schemas.released().values()])


def _by_header(found: list[Schema]) -> dict[bytes, Layout]:
    return {SINGLE_OBJECT + schemas.fingerprint(one): Layout(one, ours=True) for one in found}


def is_avro(value: bytes) -> bool:
    return value.startswith((SINGLE_OBJECT, CONFLUENT))


def layout_of(value: bytes, registry: SchemaSource | None = None) -> tuple[Layout, int]:
    """The layout that a value's header names, and where its body starts."""
    header = value[:HEADER_SIZE]
    if layout := _current().get(header):
        return layout, HEADER_SIZE
    if value.startswith(CONFLUENT) and len(value) >= CONFLUENT_HEADER_SIZE:
        if registry is None:
            raise Unreadable("this looks like Confluent's framing, which needs --schema-registry")
        schema_id = int.from_bytes(value[1:CONFLUENT_HEADER_SIZE])
        return registry.layout(schema_id), CONFLUENT_HEADER_SIZE
    if not value.startswith(SINGLE_OBJECT) or len(header) < HEADER_SIZE:
        raise Unreadable("not an Avro message: expected the bytes C3 01 and a fingerprint")
    if layout := _released().get(header):
        return layout, HEADER_SIZE
    raise Unreadable(
        f"no schema has the fingerprint {header[2:].hex()}; "
        "write with one from schemas/released/, or upgrade Tallyard"
    )


@cache
def _framing(kind: type) -> tuple[bytes, Writer]:
    for header, layout in _current().items():
        if layout.schema["name"] == kind.__name__:
            return header, record_writer(kind.__name__)
    raise RuntimeError(f"{kind.__name__} is not a message of its own, or has no schema")


def encode(message: Struct) -> bytes:
    """An event, a command or a journal record, in Avro's single-object encoding."""
    header, write = _framing(type(message))
    return header + write(message)


def encode_body(message: Struct) -> bytes:
    """With no header, as in a container file."""
    return _framing(type(message))[1](message)


@cache
def _in_record(field: str) -> dict[type, tuple[bytes, bytes | None, Writer]]:
    """For each class in a list of the record: its index there, its own header, and its writer."""
    fields = {one["name"]: one["type"] for one in schemas.by_name()["Record"]["fields"]}
    alone = {*_INPUT_EVENTS, *_COMMANDS.values()}
    return {
        kind: (index, _framing(kind)[0] if kind in alone else None, write)
        for kind, (index, write) in branches(fields[field]["items"]).items()
    }


def encode_round(record: Record, values: Sequence[bytes | None] = ()) -> tuple[bytes, list[bytes]]:
    """A journal record and each of its commands, with nothing encoded twice.

    `values` may give, for each event, the bytes that `read_event` made it from.
    """
    events, commands, alone = [], [], []
    kinds = _in_record("events")
    for event, value in zip(record.events, values or [None] * len(record.events), strict=True):
        index, header, write = kinds[type(event)]
        reusable = value is not None and value[:HEADER_SIZE] == header
        events.append(index + (value[HEADER_SIZE:] if value and reusable else write(event)))
    kinds = _in_record("commands")
    for command in record.commands:
        index, header, write = kinds[type(command)]
        body = write(command)
        commands.append(index + body)
        alone.append((header or b"") + body)
    write_record = record_writer("Record", ("events", "commands"))
    body = write_record(record, write_array(events), write_array(commands))
    return _framing(Record)[0] + body, alone


def decode_command(value: bytes, registry: SchemaSource | None = None) -> AnyCommand:
    if value.startswith(b"{"):
        return command_from_json(value)
    layout, start = layout_of(value, registry)
    fields = layout.read(value, start)
    kind = _COMMANDS.get(str(fields.get("type")))
    if kind is None:
        raise Unreadable(f"not a command: its type is {shorten(fields.get('type'), 60)}")
    command: AnyCommand = _convert(fields, kind)
    return command


def decode_record(value: bytes) -> Record:
    layout, start = layout_of(value)
    return _to_record(layout.read(value, start))


def record_reader(schema: Schema) -> Callable[[bytes, int], tuple[Record, int]]:
    """For a container file, which brings its own schema: reads the record at a position."""
    try:
        read = compile_reader(schema, ours=False)
    except ValueError as error:
        raise Unreadable(f"the file's schema cannot be used: {error}") from None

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
