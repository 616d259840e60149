"""Reads what was written with a schema that is not ours, with the `avro` library.

Avro's own resolution against our schema would drop an unknown field whatever its value. So a
message is read whole with its writer's schema, and its fields are then matched to ours by name.
"""

import io
from collections.abc import Sequence
from math import isclose, isfinite
from typing import Any

from avro.errors import AvroException
from avro.io import BinaryDecoder, DatumReader
from msgspec import inspect

from tallyard.formats import schemas
from tallyard.formats.avro.reader import Reader
from tallyard.formats.reasons import field_type, is_struct, item_type
from tallyard.formats.schemas import Schema

_VALUES_PER_BYTE, _SPARE_VALUES = 4, 10_000


class _Fields(dict[str, Any]):
    """A record's fields, and which of them hold the default of the writer's schema."""

    at_default: set[str]


class _BoundedReader(DatumReader):
    """Nulls and empty records take no bytes, so a few bytes could otherwise claim any number."""

    values_left = 0

    def read_data(self, writers_schema: Any, readers_schema: Any, decoder: BinaryDecoder) -> object:
        self.values_left -= 1
        if self.values_left < 0:
            raise ValueError("it has too many empty values")
        value = super().read_data(writers_schema, writers_schema, decoder)
        # As text, NaN and infinity are refused by the model, which then names the field.
        return str(value) if isinstance(value, float) and not isfinite(value) else value

    def read_record(self, writers_schema: Any, readers_schema: Any, decoder: BinaryDecoder) -> Any:
        fields = _Fields(super().read_record(writers_schema, writers_schema, decoder))
        if writers_schema.get_prop("jsonForm") == "array":
            return [*fields.values()]
        fields.at_default = {
            field.name
            for field in writers_schema.fields
            if _equals(fields[field.name], field.default if field.has_default else None)
        }
        return fields


def _equals(value: object, default: object) -> bool:
    if isinstance(value, float) and isinstance(default, float):
        return isclose(value, default, rel_tol=1e-7)  # A `float` has 32 bits.
    return (value.decode("latin-1") if isinstance(value, bytes) else value) == default


def library_reader(schema: Schema, references: Sequence[Schema] = ()) -> Reader:
    """Raises ValueError for a malformed schema. The reader raises it for damaged data."""
    parsed = schemas.parse(schema, references)

    def read(data: bytes, at: int) -> tuple[Any, int]:
        source, reader = io.BytesIO(data), _BoundedReader(parsed)
        source.seek(at)
        reader.values_left = _VALUES_PER_BYTE * (len(data) - at) + _SPARE_VALUES
        try:
            return reader.read(BinaryDecoder(source)), source.tell()
        except RecursionError:
            raise ValueError("it is nested too deep") from None
        except AvroException as error:
            raise ValueError(str(error).partition("\n")[0]) from None

    return read


def match_fields(value: Any, kind: inspect.Type | None, *, drop_unknown: bool = False) -> Any:
    """Drops nulls, and the fields that `kind` lacks if they hold their writer's default.

    Other unknown fields stay, for the model to refuse by name, unless `drop_unknown` is set.
    """

    def matched(part: Any, part_kind: inspect.Type | None) -> Any:
        return match_fields(part, part_kind, drop_unknown=drop_unknown)

    if isinstance(value, list):
        item = item_type(kind, of_map=False)
        return [matched(part, item) for part in value] if item else value
    if not isinstance(value, dict):
        return value
    if not is_struct(kind):
        item = item_type(kind, of_map=True)
        return {key: matched(part, item) for key, part in value.items()} if item else value
    kind = _tagged(kind, value.get("type"))
    kept, at_default = {}, getattr(value, "at_default", ())
    for name, part in value.items():
        if (known := field_type(kind, name)) or name == "type":
            if part is not None:
                kept[name] = matched(part, known)
        elif not (drop_unknown or name in at_default):
            kept[name] = part
    return kept


def _tagged(kind: inspect.Type | None, tag: object) -> inspect.Type | None:
    """Of a union of messages, the one with this `type`."""
    options = kind.types if isinstance(kind, inspect.UnionType) else ()
    return next((one for one in options if tag and getattr(one, "tag", None) == tag), kind)
