"""Seeded fuzzing: a parser gives a value or its own error, and what it accepts can be journalled.

TALLYARD_FUZZ=100 runs a hundred times as many cases.
"""

import json
import os
import re
from contextlib import suppress
from random import Random
from typing import get_args

import pytest

from tallyard.errors import TallyardError
from tallyard.formats import traces, wire
from tallyard.formats.events import read_event, read_round
from tallyard.formats.journal_file import read_journal, write_journal
from tallyard.formats.json_form import record_from_json, to_json
from tallyard.model.events import InputEvent, Invalid
from tallyard.model.quantities import MAX_AMOUNT, as_number, parse_amount
from tallyard.model.record import Record, chain_hash
from tallyard.model.resources import Resources
from tallyard.model.topo_text import parse_topo_text
from tests.support.messages import sample, sample_record

SCALE = int(os.environ.get("TALLYARD_FUZZ", "1"))
SPLICES = [
    *(bytes([byte]) for byte in b'{}[]"\\,:;()-+.eE019 \t\n\0\x7f\x80\xc3\xff'),
    *(b"null", b"NaN", b"-Infinity", b"1e999", b"1e-999", b"9" * 20, b"9" * 5000, b"true", b"Gi"),
    *(b"\\ud800", b"\xff" * 9 + b"\x01", b"\x1b[4m", "٣²".encode(), b"[" * 40, b"NV", b"GPU9"),
]
ODD_VALUES = [None, True, -1, 0.5, 2**63, 10**30, 1e308, "", "x" * 600, [], [[]], [None], {}]
TOPOLOGY = """\
\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity
GPU0\t X \tNV2\tSYS\tPIX\t0-15\t0
GPU1\tNV2\t X \tSYS\tPXB\t0-15\t0
GPU2\tSYS\tSYS\t X \tSYS\t16-31\t1
NIC0\tPIX\tPXB\tSYS\t X
"""
HARD_TO_DRAW = [
    {
        "type": "node_up",
        "node": "n",
        "resources": "cpus(ml):2; gpus:3; ports:[1-9]",
        "topology": {"nvidia.com/gpu": wiring},
    }
    for wiring in ({"text": TOPOLOGY}, {"links": [[0, 1, 2], [1, 0, 0.5], [2, 0.5, 0]]})
] + [{"type": "pool", "oversubscription": {"estimator": "fixed", "resources": {"cpu": 1.5}}}]


def mutants(seeds, count):
    random = Random(count)
    for _ in range(count * SCALE):
        data = bytearray(random.choice(seeds))
        for _ in range(random.choice((1, 1, 2, 5))):
            at, other = random.randint(0, len(data)), random.randint(0, len(data))
            splice = random.choice((random.choice(SPLICES), random.randbytes(1), data[other:][:9]))
            data[at : at + random.choice((0, 1, 1, 4))] = splice if random.random() < 0.8 else b""
        yield bytes(data)


def texts(seeds, count):
    for data in mutants([seed.encode() for seed in seeds], count):
        yield data.decode(errors="surrogateescape")


@pytest.fixture(scope="module")
def events():
    random = Random(1)
    drawn = [sample(kind, random) for kind in get_args(InputEvent) for _ in range(8)]
    given = [read_event(to_json(fields)) for fields in HARD_TO_DRAW]
    assert not [event for event in given if isinstance(event, Invalid)]
    return drawn + given * 8


def check_journalled(events, values=()):
    """Returns how many of the events are valid."""
    record = Record(
        format=1, engine=1, pool="p", seq=1, time=0, events=events, commands=(), hash=""
    )
    sealed = chain_hash("", record)
    encoded, _ = wire.encode_round(record, values)
    for copy in (wire.decode_record(encoded), record_from_json(to_json(record))):
        assert (copy, chain_hash("", copy)) == (record, sealed)
    reasons = [event.reason for event in events if isinstance(event, Invalid)]
    assert all(len(reason) < 600 and reason.isprintable() for reason in reasons), reasons
    return len(events) - len(reasons)


def test_quantities():
    read = 0
    for text in texts(["500m", "16Gi", "1.5e3", "0.001", "+.5Ki"], 5000):
        with suppress(ValueError):
            amount = parse_amount(text)
            assert 0 <= amount <= MAX_AMOUNT
            assert parse_amount(str(as_number(amount))) == amount
            read += 1
    assert read > 100


def test_mesos_strings():
    read = 0
    for text in texts(["cpus:4; mem:2929.5; ports:[31000-32000, 80]", "cpus(ml):2;gpus:1"], 5000):
        with suppress(ValueError):
            found = Resources.parse(text)
            again = Resources.parse(json.loads(to_json(found), parse_float=str))
            assert (again.amounts, again.ports) == (found.amounts, found.ports)
            read += 1
    assert read > 100


def test_topology_text():
    read = 0
    for text in texts([TOPOLOGY, TOPOLOGY.replace("\t", "  ")], 3000):
        with suppress(ValueError):
            cells = parse_topo_text(text).cells
            assert {len(row) for row in cells} == {len(cells)}
            read += 1
    assert read > 100


@pytest.mark.parametrize("encode", [to_json, wire.encode], ids=["json", "avro"])
def test_damaged_events(events, encode):
    values = mutants([encode(event) for event in events], 4000)
    assert sum(check_journalled((read_event(value),), [value]) for value in values) > 100


def test_damaged_lines(events):
    lines = [to_json(events[start : start + 2]).decode() for start in range(len(events))]
    lines = [re.sub(r'"pool":"[^"]*",', "", line) for line in lines]
    assert sum(check_journalled(read_round(line).events) for line in texts(lines, 2000)) > 100


def test_events_with_odd_values(events):
    random, valid = Random(2), 0
    for _ in range(4000 * SCALE):
        holder = fields = json.loads(to_json(random.choice(events)))
        key = random.choice([*holder])
        while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.9:
            holder = holder[key]
            key = random.choice([*holder] if isinstance(holder, dict) else range(len(holder)))
        holder[key] = random.choice(ODD_VALUES)
        valid += check_journalled(read_round(json.dumps(fields)).events)
    assert valid > 100


@pytest.mark.parametrize(
    ("encode", "decode"),
    [(to_json, record_from_json), (wire.encode, wire.decode_record)],
    ids=["json", "avro"],
)
def test_journal_records(encode, decode):
    random, read = Random(3), 0
    for value in mutants([encode(sample_record(random)) for _ in range(30)], 3000):
        with suppress(TallyardError):
            read += len(chain_hash("", decode(value))) == 64
    assert read > 100


@pytest.mark.parametrize("name", ["journal.jsonl", "journal.jsonl.gz", "journal.avro"])
def test_journal_files(tmp_path, name):
    random, path, refused = Random(4), tmp_path / name, 0
    write_journal(path, [sample_record(random) for _ in range(3)])
    assert len([*read_journal(path)]) == 3
    for data in mutants([path.read_bytes()], 100):
        path.write_bytes(data)
        try:
            assert all(type(record) is Record for record in read_journal(path))
        except TallyardError as error:
            assert str(error).isprintable()
            refused += 1
    assert refused > 10


def test_tables(tmp_path):
    header = b"name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"
    table, read = header + b'a,1000,5,1,460,"T4|P100",1.5,9\nb,4,5,2,1000,,3,\n', 0
    for data in mutants([table, table.replace(b",", b";")], 1000):
        (tmp_path / "pods.csv").write_bytes(data)
        with suppress(TallyardError):
            jobs = traces.openb_jobs(tmp_path / "pods.csv", "p")
            read += check_journalled(tuple(job.claim for job in jobs))
    assert read > 100
