"""Avro as a producer with a stock library writes it."""

import io

import fastavro

from tallyard.formats import schemas


def by_fastavro(schema, /, **fields):
    """`schema` is one of ours by its file's name, or any that is self-contained."""
    schema = schemas.standalone(schema) if isinstance(schema, str) else schema
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, fields)
    return b"\xc3\x01" + schemas.fingerprint(schema) + body.getvalue()
