"""Our Avro against the reference library's, and against itself."""

import io
import json
from random import Random
from typing import get_args

import avro.io
import avro.schema
import pytest
from msgspec import structs

from tallyard.errors import TallyardError
from tallyard.formats import schemas, wire
from tallyard.formats.events import event_from, read_event
from tallyard.formats.json_form import json_decoder, record_from_json, to_json
from tallyard.model.commands import AnyCommand, Pending
from tallyard.model.events import Claim, InputEvent, Invalid, Tick
from tallyard.model.record import chain_hash
from tests.support.avro import by_fastavro, datum_of
from tests.support.messages import sample, sample_record

EVENTS, COMMANDS = get_args(InputEvent), get_args(AnyCommand)


class FirstBranchWriter(avro.io.DatumWriter):
    """`avro` takes the last branch that fits, and tells records apart by field names alone."""

    def write(self, datum, encoder):
        self.write_data(self.writers_schema, datum, encoder)

    def write_union(self, union, datum, encoder):
        fitting = [i for i, branch in enumerate(union.schemas) if avro.io.validate(branch, datum)]
        # A whole number stays whole, even where `double` is listed first.
        index = next((i for i in fitting if union.schemas[i].type == "long"), fitting[0])
        encoder.write_long(index)
        self.write_data(union.schemas[index], datum, encoder)


def by_reference(message, writer=FirstBranchWriter):
    """In the schema that we chose for it."""
    chosen = wire.layout_of(wire.encode(message))[0].schema
    schema, datum, body = (
        avro.schema.parse(json.dumps(chosen)),
        datum_of(message, chosen),
        io.BytesIO(),
    )
    writer(schema).write(datum, avro.io.BinaryEncoder(body))
    return b"\xc3\x01" + schema.fingerprint() + body.getvalue()


@pytest.mark.parametrize("kind", [*EVENTS, *COMMANDS])
def test_a_message_has_the_reference_bytes_and_reads_back(kind):
    random = Random(1)
    readers = (
        (read_event,) * 2
        if kind in EVENTS
        else (wire.decode_command, json_decoder(AnyCommand).decode)
    )
    for _ in range(25):
        message = sample(kind, random)
        assert wire.encode(message) == by_reference(message)
        assert readers[0](wire.encode(message)) == message
        assert readers[1](to_json(message)) == message


def test_a_record_has_the_reference_bytes_and_keeps_its_hash():
    random = Random(2)
    read_in_file = wire.record_reader(schemas.standalone("record"))
    for _ in range(60):
        record = sample_record(random)
        encoded, body = wire.encode(record), wire.encode_body(record)
        assert encoded == by_reference(record)
        in_file, end = read_in_file(b"." + body + b".", 1)
        assert end == 1 + len(body)
        for copy in (wire.decode_record(encoded), record_from_json(to_json(record)), in_file):
            assert copy == record
            assert chain_hash("", copy) == record.hash


def test_a_round_is_encoded_the_same_with_or_without_the_input_bytes():
    random = Random(3)
    for _ in range(40):
        record = sample_record(random)
        expected = wire.encode(record), [wire.encode(command) for command in record.commands]
        values = [wire.encode(e) if type(e) in EVENTS else None for e in record.events]
        assert wire.encode_round(record) == expected
        assert wire.encode_round(record, values) == expected
        assert wire.encode_round(record, [to_json(event) for event in record.events]) == expected


def test_the_bytes_of_a_rejected_event_stay_out_of_the_record():
    value = by_fastavro("claim", claim="a", resources={"cpu": -1})
    record = structs.replace(sample_record(Random(4)), events=(read_event(value),))
    assert wire.decode_record(wire.encode_round(record, [value])[0]) == record


def test_stock_libraries_write_events_that_we_read():
    given = {"claim": "a", "resources": {"cpu": "500m", "memory": 2**52, "ports": [[1, 2]]}}
    claim = event_from({"type": "claim", **given})
    assert isinstance(claim, Claim)
    assert read_event(by_fastavro("claim", **given)) == claim
    stock = by_reference(claim, avro.io.DatumWriter)
    assert read_event(stock) == claim


@pytest.mark.parametrize(
    "fields",
    [
        {"resources": {"cpu": -1}},
        {"resources": "cpus"},
        {"resources": {}, "tier": "gold"},
        {"resources": {}, "role": "a//b"},
        {"resources": {}, "priority": 2**40},
        {"resources": {}, "gang": {"name": "g", "size": 0}},
    ],
)
def test_avro_events_are_validated_as_json_ones_are(fields):
    given = {"type": "claim", "pool": "p", "time": 7, "claim": "a", **fields}
    found = read_event(by_fastavro("claim", **given))
    assert (type(found), found.pool, found.time, found.claim) == (Invalid, "p", 7, "a")
    assert found.reason == event_from(given).reason


@pytest.mark.parametrize("number", [float("nan"), float("inf")])
def test_a_double_must_be_finite(number):
    assert "cpu" in read_event(by_fastavro("claim", claim="a", resources={"cpu": number})).reason
    assert "weight" in read_event(by_fastavro("role", role="a", weight=number)).reason


def test_every_cut_and_any_trailing_byte_is_refused():
    value = by_fastavro("claim", pool="p", claim="a", resources={"cpu": 1.5}, command=["ls"])
    assert isinstance(read_event(value), Claim)
    for length in range(len(value)):
        assert isinstance(read_event(value[:length]), Invalid)
    found = read_event(value + b"\0")
    assert (found.reason, found.pool) == ("damaged Avro: 1 bytes follow the message", "p")


@pytest.mark.parametrize("length", [b"\xfe" + b"\xff" * 7 + b"\x7f", b"\xff" * 20, b"\x05"])
def test_lengths_that_do_not_fit_are_refused(length):
    decline = by_fastavro("decline", framework="f", offers=[], refuse_ms=0)
    assert "damaged" in read_event(decline[:-2] + length + b"\0\0").reason
    assert "damaged" in read_event(decline[:11] + length + decline[12:]).reason


def test_array_blocks_with_sizes_are_read():
    decline = by_fastavro("decline", framework="f", offers=[], refuse_ms=0)
    blocks = b"\x01\x04\x02a" + b"\x04\x02b\x02c" + b"\0"
    assert read_event(decline[:-2] + blocks + b"\0").offers == ("a", "b", "c")


def test_a_large_event_is_refused_in_its_pool():
    found = read_event(by_fastavro("claim", pool="p", claim="a", resources="x" * 1_000_000))
    assert (found.pool, found.claim, "1 MB" in found.reason) == ("p", "a", True)


def test_one_kind_of_message_is_not_taken_for_another():
    command = wire.encode(Pending(pool="p", time=1, seq=1, claim="a", reason="gang", detail=""))
    assert "'pending' is not a type of event" in read_event(command).reason
    with pytest.raises(TallyardError, match="not a command"):
        wire.decode_command(wire.encode(Tick()))
    with pytest.raises(TallyardError, match="not a valid record"):
        wire.decode_record(command)


def test_an_unknown_fingerprint_is_named():
    assert "0102030405060708" in read_event(b"\xc3\x01" + bytes(range(1, 12))).reason


def test_a_later_format_asks_for_an_upgrade():
    record = structs.replace(sample_record(Random(5)), format=99)
    with pytest.raises(TallyardError, match=r"format 99.*upgrade"):
        wire.decode_record(wire.encode(record))
    with pytest.raises(TallyardError, match=r"format 99.*upgrade"):
        record_from_json(b'{"format": 99, "other": 1}')
