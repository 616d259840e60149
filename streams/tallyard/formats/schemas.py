"""The Avro schemas: today's, whose files refer to each other by name, and every released one."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import avro.schema
from avro.errors import AvroException
from avro.name import Names

from tallyard.shipped import shipped_folder

Schema = Any
"""As it is written in JSON: a name, a list for a union, or an object."""

FOLDERS = ("events", "commands", "journal", "parts", "storage")
PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")

ROOT = shipped_folder("schemas")
RELEASED = ROOT / "released"

_NESTED = ("type", "fields", "items", "values")
_ESSENTIAL = (*_NESTED, "name", "namespace", "symbols", "size", "default", "jsonForm")


@cache
def sources() -> dict[str, Schema]:
    """Today's schemas as they are written, by file name without its suffix."""
    paths = (path for name in FOLDERS for path in (ROOT / name).glob("*.avsc"))
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(paths)}


@cache
def by_name() -> dict[str, Schema]:
    """The same, by the record's name, which is that of its class in the model."""
    return {schema["name"]: schema for schema in sources().values()}


@cache
def messages() -> list[str]:
    """The schemas that are the whole value of a Kafka record."""
    paths = [*ROOT.glob("events/*.avsc"), *ROOT.glob("commands/*.avsc")]
    return [*sorted(path.stem for path in paths), "record"]


@cache
def standalone(stem: str) -> Schema:
    """Today's schema with all that it refers to written out, as any Avro library takes it."""
    return written_out(sources()[stem]["name"], by_name())


def written_out(name: str, named: Mapping[str, Schema]) -> Schema:
    """The record of that name, with each one that it refers to defined where it first occurs."""
    defined: set[str] = set()

    def write_out(schema: Schema) -> Schema:
        if isinstance(schema, list):
            return [*map(write_out, schema)]
        if isinstance(schema, str):
            return write_out(named[schema]) if schema not in (*PRIMITIVES, *defined) else schema
        if schema["type"] == "record":
            if schema["name"] in defined:
                return schema["name"]
            defined.add(schema["name"])
            fields = [field | {"type": write_out(field["type"])} for field in schema["fields"]]
            return schema | {"fields": fields}
        inner = {"array": "items", "map": "values"}.get(schema["type"])
        return schema | {inner: write_out(schema[inner])} if inner else schema

    return write_out(name)


def records(schema: Schema) -> dict[str, Schema]:
    """Every record that a schema defines, by name."""
    if isinstance(schema, str):
        return {}
    parts = schema if isinstance(schema, list) else [schema[k] for k in _NESTED if k in schema]
    found = {name: record for part in parts for name, record in records(part).items()}
    is_record = isinstance(schema, dict) and schema["type"] == "record"
    return {schema["name"]: schema} | found if is_record else found


@cache
def released() -> dict[str, Schema]:
    """Every version that was ever released, by names such as `claim.v1`."""
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(RELEASED.glob("*.avsc"))}


def released_versions(stem: str) -> list[Schema]:
    """Oldest first."""
    found: list[Schema] = []
    while schema := released().get(f"{stem}.v{len(found) + 1}"):
        found.append(schema)
    return found


def parse(schema: Schema, references: Sequence[Schema] = ()) -> avro.schema.Schema:
    """Raises ValueError for a malformed schema."""
    names = Names()
    try:
        parts = [avro.schema.make_avsc_object(_bare(one), names) for one in (*references, schema)]
    except (AvroException, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return parts[-1]


def _bare(schema: Schema) -> Schema:
    """Without annotations: `avro` gives a wrong fingerprint for a primitive that has any, and
    reads a logical type as a Python class."""
    if isinstance(schema, list):
        return [*map(_bare, schema)]
    if not isinstance(schema, dict):
        return schema
    kept = (key for key in _ESSENTIAL if key in schema)
    return {key: _bare(schema[key]) if key in _NESTED else schema[key] for key in kept}


def fingerprint(schema: Schema) -> bytes:
    """The 8 bytes that name a self-contained schema in Avro's single-object encoding."""
    return parse(schema).fingerprint()


def holds_amounts(schema: Schema) -> bool:
    """Whether this is a map of resources."""
    values = schema.get("values") if isinstance(schema, dict) else None
    return isinstance(values, list) and values[:3] == ["long", "double", "string"]
