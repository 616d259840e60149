"""One schema of a message, and how to read what was written with it."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

from tallyard.errors import TallyardError
from tallyard.formats import schemas
from tallyard.formats.avro.reader import DAMAGED, Reader, compile_reader
from tallyard.formats.avro.resolution import library_reader, match_fields
from tallyard.formats.avro.writer import Writers, model_types
from tallyard.formats.json_form import shorten
from tallyard.formats.schemas import Schema
from tallyard.model.event import Event

SINGLE_OBJECT = b"\xc3\x01"
_LEADING_FIELDS = ("type", *Event.__struct_fields__, "claim")


class Unreadable(TallyardError):
    """The bytes are not a message. Trying again will not help."""


class Layout:
    """Of a schema of ours, released or today's."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def header(self) -> bytes:
        return SINGLE_OBJECT + schemas.fingerprint(self.schema)

    @cached_property
    def reader(self) -> Reader:
        return compile_reader(self.schema)

    @cached_property
    def writers(self) -> Writers:
        return Writers(self.schema)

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
        return fields

    def read_leading(self, value: bytes, start: int) -> dict[str, Any]:
        """What can be learnt cheaply of a message that is damaged or too large."""
        try:
            return dict(self._leading_reader(value, start)[0])
        except (*DAMAGED, KeyError, TypeError):
            return {}

    @cached_property
    def _leading_reader(self) -> Reader:
        fields = self.schema.get("fields", ()) if isinstance(self.schema, dict) else ()
        leading = [*takewhile(lambda field: field["name"] in _LEADING_FIELDS, fields)]
        return library_reader({"type": "record", "name": "Leading", "fields": leading})


class ForeignLayout(Layout):
    """Of a later version's schema, or of a producer's own."""

    def __init__(self, schema: Schema, references: Sequence[Schema] = ()) -> None:
        super().__init__(schema)
        try:
            self._read_whole = library_reader(schema, references)
        except ValueError as error:
            raise Unreadable(f"its schema is not valid Avro: {shorten(error)}") from None
        name = schema.get("name") if isinstance(schema, dict) else None
        self._named = model_types().get(str(name).rpartition(".")[2])

    @cached_property
    def reader(self) -> Reader:
        return self._read_matched

    def _read_matched(self, data: bytes, at: int) -> tuple[Any, int]:
        fields, at = self._read_whole(data, at)
        if not isinstance(fields, dict):
            return fields, at
        if fields.get("type") is None and self._named and self._named.tag:
            fields["type"] = self._named.tag
        kinds = (kind for kind in model_types().values() if kind.tag == fields.get("type"))
        kind = next(kinds, None) if fields.get("type") else self._named
        return dict(match_fields(fields, kind)), at


@cache
def versions(stem: str) -> tuple[Layout, ...]:
    """A message's schemas, oldest first. The last is today's."""
    released, today = schemas.released_versions(stem), schemas.standalone(stem)
    found = [*map(Layout, released)]
    if today not in released and (draft := Layout(today)).header not in (x.header for x in found):
        found.append(draft)
    return tuple(found)


@cache
def known_layouts() -> dict[bytes, Layout]:
    """Every version of every message, by header."""
    return {layout.header: layout for stem in schemas.messages() for layout in versions(stem)}


def layout_for(schema: Schema, references: Sequence[Schema] = ()) -> Layout:
    """Of a schema that was fetched, or that a file brought. One of ours gets the fast reader."""
    foreign = ForeignLayout(schema, references)
    return foreign if references else known_layouts().get(foreign.header, foreign)
