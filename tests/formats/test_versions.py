"""Each message goes in its oldest schema, and other writers' schemas are resolved."""

import json
from random import Random
from typing import get_args

import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct, structs

from tallyard.errors import TallyardError
from tallyard.formats import schemas, wire
from tallyard.formats.avro.layout import Layout, layout_for, versions
from tallyard.formats.avro.writer import DoesNotFit, model_types
from tallyard.formats.events import event_from, read_event
from tallyard.formats.json_form import to_json
from tallyard.model.commands import AnyCommand, Bind, Pending, UnknownCommand
from tallyard.model.events import InputEvent, Release, SetRole
from tests.support.avro import by_fastavro, extended, record
from tests.support.messages import sample, sample_record

PENDING = {"pool": "p", "time": 1, "seq": 2, "claim": "a", "reason": "gang", "detail": ""}
CLAIM = {"pool": "p", "claim": "a", "resources": {"cpu": 1}, "gang": {"name": "g", "size": 2}}


class Published:
    def __init__(self, schema):
        self.find = lambda header: layout_for(schema)


def fits(value, named):
    """Whether a schema that defines these records has a place for all that is set in `value`."""
    if isinstance(value, dict | tuple):
        return all(fits(x, named) for x in (value.values() if isinstance(value, dict) else value))
    if not isinstance(value, Struct):
        return True
    if (schema := named.get(type(value).__name__)) is None:
        return False
    places, bare = {field["name"] for field in schema["fields"]}, model_types()[schema["name"]]
    for field in bare.fields:
        part = getattr(value, field.name)
        if field.encode_name in places:
            if not fits(part, named):
                return False
        elif to_json(part) != to_json(default_of(field)):
            return False
    return True


def default_of(field):
    return field.default_factory() if callable(field.default_factory) else field.default


def without(schema, record_name, field_name):
    """The schema as it would have been before that field was added."""
    named = json.loads(json.dumps(schemas.records(schema)))
    fields = named[record_name]["fields"]
    fields[:] = [field for field in fields if field["name"] != field_name]
    for each in named.values():
        each["fields"] = [f | {"type": by_reference(f["type"])} for f in each["fields"]]
    return schemas.written_out(schema["name"], named)


def by_reference(kind):
    if isinstance(kind, list):
        return [*map(by_reference, kind)]
    if isinstance(kind, str) or kind["type"] == "enum":
        return kind
    if kind["type"] == "record":
        return kind["name"]
    return kind | {key: by_reference(kind[key]) for key in ("items", "values") if key in kind}


@pytest.mark.parametrize("kind", [*get_args(InputEvent), *get_args(AnyCommand)])
def test_a_message_is_written_in_the_oldest_schema_that_can_carry_it(kind):
    random, layouts = Random(1), versions(kind.__struct_config__.tag)
    for _ in range(40):
        message = sample(kind, random)
        oldest = next(one for one in layouts if fits(message, schemas.records(one.schema)))
        assert wire.encode(message).startswith(oldest.header)


@pytest.mark.parametrize(
    ("stem", "name", "field"),
    [
        ("claim", "Claim", "priority"),
        ("claim", "Gang", "same"),
        ("accept", "Claim", "tolerations"),
        ("node_up", "NodeUp", "labels"),
        ("bind", "Bind", "scavenged"),
        ("revoke", "Revoke", "for"),
        ("record", "Record", "notes"),
        ("record", "Hold", "devices"),
    ],
)
def test_an_older_schema_takes_exactly_the_messages_that_it_can_carry(stem, name, field):
    older = Layout(without(schemas.standalone(stem), name, field))
    kind, random, outcomes = model_types()[older.schema["name"]].cls, Random(2), set()
    write = older.writers.record(kind.__name__)
    for _ in range(150):
        message = sample_record(random) if stem == "record" else sample(kind, random)
        outcomes.add(carried := fits(message, schemas.records(older.schema)))
        if carried:
            assert wire._convert(older.read(write(message), 0), kind) == message
        else:
            with pytest.raises(DoesNotFit):
                write(message)
    assert outcomes == {True, False}


def test_a_default_of_another_type_needs_its_field():
    """As JSON, and so in the hash, 1.0 is not 1."""
    write = Layout(without(schemas.standalone("role"), "SetRole", "weight")).writers.record
    assert write("SetRole")(SetRole(role="a", weight=1))
    with pytest.raises(DoesNotFit):
        write("SetRole")(SetRole(role="a", weight=1.0))


def test_an_older_record_schema_refuses_a_newer_type():
    named = json.loads(json.dumps(schemas.by_name()))
    [events] = [field for field in named["Record"]["fields"] if field["name"] == "events"]
    events["type"]["items"].remove("Release")
    write = Layout(schemas.written_out("Record", named)).writers.record("Record")
    empty = structs.replace(sample_record(Random(3)), events=())
    assert write(empty)
    with pytest.raises(DoesNotFit):
        write(structs.replace(empty, events=(Release(claim="a"),)))


@pytest.mark.parametrize(
    ("kind", "default", "other"),
    [
        (["null", "long"], None, 5),
        (["string", "null"], "x", None),
        ("float", 0.1, 0.2),
        ("boolean", False, True),
        ({"type": "array", "items": "string"}, [], ["a"]),
        ({"type": "long", "logicalType": "timestamp-millis"}, 0, 7),
        (record("Extra", note=["null", "string"]), {"note": None}, {"note": "a"}),
    ],
)
@pytest.mark.parametrize(("name", "path"), [("Claim", "claim"), ("Gang", "gang")])
def test_a_producers_new_field_is_accepted_only_at_its_default(kind, default, other, name, path):
    newer = extended("claim", name, {"name": "colour", "type": kind, "default": default})

    def read(value):
        given = CLAIM | {"gang": CLAIM["gang"] | {"colour": value}, "colour": value}
        return read_event(by_fastavro(newer, **given), Published(newer))

    assert read(default) == event_from({"type": "claim", **CLAIM})
    refused = read(other)
    assert (refused.pool, refused.claim) == ("p", "a")
    assert refused.reason.startswith(f"{path}: unknown field 'colour'")


def test_a_commands_new_fields_are_dropped_and_new_values_kept():
    newer = extended("bind", "Allocation", {"name": "colour", "type": "long", "default": 0})
    newer["fields"].append({"name": "ends", "type": "long", "default": 0})
    common = {"pool": "p", "time": 1, "seq": 2, "claim": "a", "attempt": 1, "node": "n"}
    given = common | {"role": "*", "tier": "gold", "basis": "window", "resources": {}, "ends": 9}
    given["allocations"] = [{"name": "w", "devices": [], "colour": 3}]
    for value in (by_fastavro(newer, **given), to_json({"type": "bind", **given})):
        bind = wire.decode_command(value, Published(newer))
        assert (type(bind), bind.tier, bind.basis) == (Bind, "gold", "window")
        assert bind.allocations[0].name == "w"


def test_a_new_value_in_a_known_schema_is_kept():
    command = wire.decode_command(by_fastavro("pending", **PENDING | {"reason": "window"}))
    assert command == Pending(**PENDING | {"reason": "window"})


def test_a_command_of_an_unknown_type_is_passed_on():
    given = {"type": "pause", "pool": "p", "time": 1, "seq": 2, "claim": "a"}
    schema = record("Pause", type="string", pool="string", time="long", seq="long", claim="string")
    expected = UnknownCommand(type="pause", pool="p", time=1, seq=2, fields=given)
    assert wire.decode_command(by_fastavro(schema, **given), Published(schema)) == expected
    assert wire.decode_command(to_json(given)) == expected
    with pytest.raises(TallyardError, match="not a command"):
        wire.decode_command(to_json({"type": "pause", "pool": "p"}))


@pytest.mark.parametrize(
    "kind",
    [
        {"type": "string", "avro.java.string": "String"},
        {"type": "long", "logicalType": "timestamp-millis"},
        {"type": "enum", "name": "E", "symbols": ["a"], "default": "a", "doc": "."},
    ],
)
def test_an_annotated_schema_has_the_specifications_fingerprint(kind):
    schema = record("R", a=kind)
    theirs = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    assert schemas.fingerprint(schema).hex() == theirs


def test_a_foreign_schema_cannot_make_a_few_bytes_cost_much():
    nulls = record("Tick", id={"type": "array", "items": "null"})
    value = by_fastavro(nulls, id=[])[:-1] + b"\x80\x80\x80\x01\0"
    assert "damaged Avro" in read_event(value, Published(nulls)).reason
    endless = record("Tick", id="Tick")
    value = wire.SINGLE_OBJECT + schemas.fingerprint(endless)
    assert "nested too deep" in read_event(value, Published(endless)).reason
