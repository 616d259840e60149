"""Avro as a producer with a stock library writes it."""

import io
from copy import deepcopy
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


def record(name, /, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "namespace": "com.example", "fields": fields}


def extended(stem, name, field):
    """One of our schemas as a later version may have it: its record `name` has one more field."""
    schema = deepcopy(schemas.standalone(stem))
    schemas.records(schema)[name]["fields"].append(field)
    return schema


def datum_of(value, schema=None):
    """The generic form that Avro libraries take, with every field of `schema`, or of today's."""
    return _datum(value, schemas.records(schema) if schema else schemas.by_name())


def _datum(value, named):
    if isinstance(value, Struct):
        fields = {f.encode_name: getattr(value, f.name) for f in structs.fields(value)}
        fields["type"] = value.__struct_config__.tag
        if isinstance(value, Record):
            names = ("topic", "partition", "offset")
            fields["sources"] = [s and dict(zip(names, s, strict=True)) for s in value.sources]
        wanted = [field["name"] for field in named[type(value).__name__]["fields"]]
        return {name: _datum(fields[name], named) for name in wanted}
    if isinstance(value, Resources | dict):
        entries = value if isinstance(value, dict) else value.to_json()
        return {key: _datum(item, named) for key, item in entries.items()}
    if isinstance(value, tuple | list):
        return [_datum(item, named) for item in value]
    return str(value) if isinstance(value, Decimal) else value
