"""The schemas against the model, and against every version that was released."""

import json
from functools import cache
from typing import get_args

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from msgspec import NODEFAULT, inspect

from tallyard.formats import reference, release, schemas
from tallyard.formats.avro.writer import model_types
from tallyard.formats.json_form import to_json
from tallyard.model.commands import AnyCommand, Command
from tallyard.model.event import Event
from tallyard.model.events import InputEvent, JournalEvent
from tallyard.model.notes import AnyNote, Note


def fields_of(schema):
    return {field["name"]: field for field in schema["fields"]}


def reads(reader, writer):
    pair = (avro.schema.parse(json.dumps(schema)) for schema in (reader, writer))
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(*pair)
    return verdict.compatibility is SchemaCompatibilityType.compatible


def defaults_of(record):
    return {field["name"]: field["default"] for field in record["fields"] if "default" in field}


@pytest.mark.parametrize("name", model_types())
def test_model_and_schema_have_the_same_fields_and_defaults(name):
    kind, schema = model_types()[name], schemas.by_name()[name]
    tag = {"type": kind.tag} if kind.tag else {}
    defaults = {
        field.encode_name: field.default_factory() if field.default is NODEFAULT else field.default
        for field in kind.fields
        if not field.required
    }
    assert {*fields_of(schema)} == {*tag, *(field.encode_name for field in kind.fields)}
    assert defaults_of(schema) == json.loads(to_json(tag | defaults))


def test_everything_is_documented():
    for schema in schemas.sources().values():
        bare = [part["name"] for part in (schema, *schema["fields"]) if not part.get("doc")]
        assert not bare, f"{schema['name']} needs a `doc` for {bare}"


def test_every_whole_number_of_an_event_fits_a_long():
    def unbounded(kind, path):
        if isinstance(kind, inspect.IntType):
            ends = [end for end in (kind.ge, kind.gt, kind.le, kind.lt) if end is not None]
            return [] if len(ends) == 2 and -(2**63) <= ends[0] <= ends[1] < 2**63 else [path]
        parts = [(field.type, f"{path}.{field.name}") for field in getattr(kind, "fields", ())]
        parts += [(getattr(kind, name, None), path) for name in ("item_type", "value_type")]
        options = getattr(kind, "types", ())
        # The classes check numbers that may be floats themselves, and the fuzz test covers those.
        if not any(isinstance(option, inspect.FloatType) for option in options):
            parts += [(option, path) for option in options]
        return [found for part, place in parts if part for found in unbounded(part, place)]

    assert unbounded(inspect.type_info(InputEvent), "") == []


def test_every_message_class_is_in_its_union_and_has_its_file():
    def kinds(base):
        return {k for one in base.__subclasses__() for k in (one, *kinds(one)) if _is_message(k)}

    record = fields_of(schemas.by_name()["Record"])
    for field, base, union in (
        ("events", Event, JournalEvent),
        ("commands", Command, AnyCommand),
        ("notes", Note, AnyNote),
    ):
        assert kinds(base) == {*get_args(union)}, f"add it to the union of the model's {field}"
        listed = record[field]["type"]["items"]
        assert {*listed} == {kind.__name__ for kind in kinds(base)}, "add it to record.avsc"
    for folder, union in (("events", InputEvent), ("commands", AnyCommand)):
        stems = {path.stem for path in schemas.ROOT.glob(f"{folder}/*.avsc")}
        assert stems == {kind.__struct_config__.tag for kind in get_args(union)}


def _is_message(kind):
    return kind.__module__.startswith("tallyard.") and not kind.__subclasses__()


def test_the_message_reference_is_current():
    page = reference.PAGE.read_text("utf-8")
    assert page == reference.refreshed(page), "run `python -m tallyard.formats.reference`"
    stale = page.replace("| `grace_ms` |", "| `grace` |")
    assert stale != page == reference.refreshed(stale)
    for schema in schemas.sources().values():
        assert all(f"`{field['name']}`" in page for field in schema["fields"])


@pytest.mark.parametrize("version", schemas.released())
def test_a_released_schema_can_still_be_read(version):
    old, new = schemas.released()[version], schemas.standalone(version.partition(".")[0])
    assert reads(new, old)
    for name, record in schemas.records(old).items():
        # Avro allows these changes; but a dropped field is refused, a default is in the hash,
        # and the writer of an old schema counts on each field's type.
        today = schemas.by_name()[name]
        assert {*fields_of(record)} <= {*fields_of(today)}
        assert defaults_of(record).items() <= defaults_of(today).items()
        for field in record["fields"]:
            assert keeps_type(field["type"], fields_of(today)[field["name"]]["type"]), field["name"]


def keeps_type(old, new):
    """A list of messages may gain some; no other type changes."""
    if isinstance(old, list) and isinstance(new, list):
        grows = all(isinstance(one, str) and one in model_types() for one in new)
        return (grows or len(old) == len(new)) and all(
            any(keeps_type(a, b) for b in new) for a in old
        )
    if isinstance(old, dict) and old["type"] == "record":
        return old["name"] == new
    if isinstance(old, dict) and isinstance(new, dict) and old["type"] == new["type"] != "enum":
        inner = "items" if old["type"] == "array" else "values"
        return keeps_type(old[inner], new[inner])
    return old == new


def test_the_check_finds_a_change_that_breaks_readers():
    old = schemas.standalone("release")
    needed = {"name": "why", "type": "string"}
    assert reads(old | {"fields": [*old["fields"], needed | {"default": ""}]}, old)
    assert not reads(old | {"fields": [*old["fields"], needed]}, old)
    assert not keeps_type("long", ["long", "double"])
    assert not keeps_type(["null", "long"], ["null", "long", "string"])


def test_a_changed_schema_is_kept_as_the_next_version(tmp_path, monkeypatch):
    today = schemas.standalone("claim")
    (tmp_path / "claim.v1.avsc").write_text(json.dumps(today | {"fields": today["fields"][:-1]}))
    monkeypatch.setattr(schemas, "RELEASED", tmp_path)
    monkeypatch.setattr(schemas, "released", cache(schemas.released.__wrapped__))
    assert "claim" in release.unreleased()
    release.keep_changed_schemas()
    assert json.loads((tmp_path / "claim.v2.avsc").read_text()) == today
    assert release.unreleased() == []
