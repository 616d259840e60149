"""The schemas against the model, and against every version that was released."""

import json

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from msgspec import NODEFAULT, inspect

from tallyard.formats import reference, release, schemas, wire
from tallyard.formats.avro_writer import model_types
from tallyard.formats.events import read_event
from tallyard.formats.json_form import to_json
from tallyard.model.events import Claim, InputEvent
from tallyard.model.resources import Resources
from tests.support.avro import by_fastavro


def fields_of(schema):
    return {field["name"]: field for field in schema["fields"]}


def reads(reader, writer):
    pair = (avro.schema.parse(json.dumps(schema)) for schema in (reader, writer))
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(*pair)
    return verdict.compatibility is SchemaCompatibilityType.compatible


def records_in(schema):
    if isinstance(schema, dict) and schema.get("type") == "record":
        yield schema
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from records_in(part)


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


def test_todays_schemas_are_released():
    assert release.unreleased() == [], "run `python -m tallyard.formats.release`"


def test_the_message_reference_is_current():
    page = reference.PAGE.read_text("utf-8")
    assert page == reference.refreshed(page), "run `python -m tallyard.formats.release`"
    stale = page.replace("| `grace_ms` |", "| `grace` |")
    assert stale != page == reference.refreshed(stale)
    for schema in schemas.sources().values():
        assert all(f"`{field['name']}`" in page for field in schema["fields"])


@pytest.mark.parametrize("version", schemas.released())
def test_a_released_schema_can_still_be_read(version):
    old, new = schemas.released()[version], schemas.standalone(version.partition(".")[0])
    assert reads(new, old)
    header = wire.SINGLE_OBJECT + avro.schema.parse(json.dumps(old)).fingerprint()
    assert wire.layout_of(header)[0].schema["name"] == old["name"]
    for record in records_in(old):
        # Avro allows both changes; but a dropped field is refused, and a default is in the hash.
        today = schemas.by_name()[record["name"]]
        assert {*fields_of(record)} <= {*fields_of(today)}
        assert defaults_of(record).items() <= defaults_of(today).items()


def test_the_check_finds_a_change_that_breaks_readers():
    old = schemas.standalone("release")
    needed = {"name": "why", "type": "string"}
    assert reads(old | {"fields": [*old["fields"], needed | {"default": ""}]}, old)
    assert not reads(old | {"fields": [*old["fields"], needed]}, old)


def test_an_earlier_version_is_read_by_its_fingerprint(tmp_path, monkeypatch):
    today = schemas.standalone("claim")
    kept = [fields_of(today)[name] for name in ("type", "claim", "priority", "resources")]
    earlier = today | {"fields": kept}
    (tmp_path / "claim.v1.avsc").write_text(json.dumps(earlier))
    monkeypatch.setattr(schemas, "RELEASED", tmp_path)
    monkeypatch.setattr(wire, "_released", wire._released.__wrapped__)

    value = by_fastavro(earlier, claim="a", priority=3, resources={"cpu": 2})
    assert read_event(value) == Claim(claim="a", priority=3, resources=Resources.of({"cpu": 2000}))

    release.keep_changed_schemas()
    assert json.loads((tmp_path / "claim.v2.avsc").read_text()) == today
    assert release.unreleased() == []
