"""The Avro schemas: today's, whose files refer to each other by name, and every released one."""

import json
from functools import cache
from typing import Any

from fastavro.schema import fingerprint as _fingerprint
from fastavro.schema import to_parsing_canonical_form

from tallyard.shipped import shipped_folder

Schema = Any
"""As it is written in JSON: a name, a list for a union, or an object."""

FOLDERS = ("events", "commands", "journal", "parts", "storage")
PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")

ROOT = shipped_folder("schemas")
RELEASED = ROOT / "released"


@cache
def sources() -> dict[str, Schema]:
    """Today's schemas as they are written, by file name without its suffix."""
    paths = (path for name in FOLDERS for path in (ROOT / name).glob("*.avsc"))
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(paths)}


@cache
def by_name() -> dict[str, Schema]:
    """The same, by the record's name, which is that of its class in the model."""
    return {schema["name"]: schema for schema in sources().values()}


def messages() -> list[str]:
    """The schemas that are the whole value of a Kafka record."""
    paths = [*ROOT.glob("events/*.avsc"), *ROOT.glob("commands/*.avsc")]
    return [*sorted(path.stem for path in paths), "record"]


@cache
def standalone(stem: str) -> Schema:
    """Today's schema with all that it refers to written out, as any Avro library takes it."""
    return _write_out(sources()[stem]["name"], set())


def _write_out(schema: Schema, defined: set[str]) -> Schema:
    if isinstance(schema, list):
        return [_write_out(branch, defined) for branch in schema]
    if isinstance(schema, str):
        if schema in PRIMITIVES or schema in defined:
            return schema
        defined.add(schema)
        return _write_out(by_name()[schema], defined)
    if schema["type"] == "record":
        fields = [
            field | {"type": _write_out(field["type"], defined)} for field in schema["fields"]
        ]
        return schema | {"fields": fields}
    inner = {"array": "items", "map": "values"}.get(schema["type"])
    return schema | {inner: _write_out(schema[inner], defined)} if inner else schema


def released() -> dict[str, Schema]:
    """Every version that was ever released, by names such as `claim.v1`."""
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(RELEASED.glob("*.avsc"))}


def fingerprint(schema: Schema) -> bytes:
    """The 8 bytes that name a self-contained schema in Avro's single-object encoding."""
    return bytes.fromhex(_fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def holds_amounts(schema: Schema) -> bool:
    """Whether this is a map of resources."""
    values = schema.get("values") if isinstance(schema, dict) else None
    return isinstance(values, list) and values[:3] == ["long", "double", "string"]
