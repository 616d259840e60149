"""Avro as a producer with a stock library writes it."""

import io
from decimal import Decimal

import fastavro
from msgspec import Struct, structs

from tallyard.formats import schemas
from tallyard.model.record import Record
from tallyard.model.resources import Resources


def by_fastavro(schema, /, **fields):
    """`schema` is one of ours by its file's name, or any that is self-contained."""
    schema = schemas.standalone(schema) if isinstance(schema, str) else schema
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, fields)
    return b"\xc3\x01" + schemas.fingerprint(schema) + body.getvalue()


def datum_of(value):
    """The generic form that Avro libraries take, with every field given."""
    if isinstance(value, Struct):
        fields = {f.encode_name: datum_of(getattr(value, f.name)) for f in structs.fields(value)}
        if isinstance(value, Record):
            names = ("topic", "partition", "offset")
            fields["sources"] = [s and dict(zip(names, s, strict=True)) for s in value.sources]
        return fields | ({"type": tag} if (tag := value.__struct_config__.tag) else {})
    if isinstance(value, Resources | dict):
        entries = value if isinstance(value, dict) else value.to_json()
        return {key: datum_of(item) for key, item in entries.items()}
    if isinstance(value, tuple | list):
        return [datum_of(item) for item in value]
    return str(value) if isinstance(value, Decimal) else value
