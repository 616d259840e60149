"""On a real broker. One worker's run is shared; each test tampers with a copy of one topic."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from rigs.kafka import flags, new_connection
from tallyard.audit import archived_inputs, cursor
from tallyard.audit.topics import audit_topics
from tallyard.audit.verdict import Check
from tallyard.formats.journal_file import read_journal
from tallyard.formats.journal_topic import Chunk, join, pack, split, unpack
from tallyard.formats.wire import decode_command, decode_record, encode
from tallyard.kafka.archive import archive
from tallyard.kafka.connection import Connection
from tallyard.kafka.inputs import read_input
from tallyard.kafka.topics import ensure_topics
from tests.kafka.helpers import HOME, PARTITIONS, claim, messages, produce
from tests.kafka.recorded import record_run
from tests.support.journals import resealed, tallyard, tallyard_json

EVERY_COMMAND = "9 commands on the topic, exactly the journal's"


@dataclass(frozen=True)
class Swapped(Connection):
    """The same topics, except one."""

    kind: str = ""
    stand_in: str = ""

    def topic(self, kind):
        return self.stand_in if kind == self.kind else super().topic(kind)


@pytest.fixture(scope="module")
def run(broker):
    kafka = new_connection(broker.address)
    asyncio.run(record_run(kafka))
    return kafka


async def copied(run, kind, change):
    other = new_connection(run.brokers).topic(kind)
    kafka = Swapped(run.brokers, run.prefix, kind=kind, stand_in=other)
    await ensure_topics(kafka, partitions=PARTITIONS)
    found = await messages(run, kind)
    for number in range(PARTITIONS):
        values = [message.value for message in found if message.partition == number]
        await produce(kafka, kind, number, *(change(values) if number == HOME else values))
    return kafka


@pytest.fixture
def tampered(run, monkeypatch):
    """`tampered(kind, change)` audits the run with `change(values)` in place of that topic's."""
    monkeypatch.setattr(cursor, "PATIENCE_SECONDS", 0.1)
    return lambda kind, change: audit_topics(asyncio.run(copied(run, kind, change)))


def on_rounds(change):
    """`change` takes the records, and gives for each of them the list that replaces it."""

    def rewrite(values):
        parts = [unpack(value) for value in values]
        records = [decode_record(join([part])) for part in parts if isinstance(part, Chunk)]
        new = iter(change(records))
        return [
            value
            for part in parts
            for value in (
                [chunk for record in next(new) for chunk in split(encode(record))]
                if isinstance(part, Chunk)
                else [pack(part)]
            )
        ]

    return rewrite


def instead(records, **by_seq):
    return [by_seq.get(f"of{record.seq}", [record]) for record in records]


def named(verdict):
    return verdict.fault.check, verdict.fault.pool, verdict.fault.round


def test_a_real_run_passes_every_check_and_so_does_its_export(run, tmp_path):
    verdict = tallyard_json("audit", "--strict", *flags(run))
    checks = {check["name"]: check["detail"] for check in verdict["checks"]}
    assert checks["commands"] == EVERY_COMMAND
    assert checks["inputs"] == "12 inputs journalled once each, unchanged"
    assert not checks["snapshots"].startswith("0 ")
    for path in (tmp_path / "j.avro", tmp_path / "j.jsonl"):
        assert verdict["head"] in tallyard("export", path, *flags(run))
        assert tallyard_json("audit", path, "--expect", verdict["head"])["rounds"] == 12
        assert len(list(read_journal(path))) == verdict["rounds"]


def test_a_faithful_copy_is_sound(tampered):
    assert tampered("journal", on_rounds(instead)).sound


@pytest.mark.parametrize(
    ("change", "check", "seq"),
    [
        (lambda r: instead(r, of3=[replace(r[2], time=r[2].time + 1)]), "chain", 3),
        (lambda r: instead(r, of3=[r[2], r[2]]), "chain", 3),
        (lambda r: instead(r, of3=[r[3]], of4=[r[2]]), "chain", 3),
        (lambda r: instead(r, of3=[]), "inputs", 3),
        (lambda r: instead(r, of10=[]), "inputs", 10),
    ],
    ids=["edited", "repeated", "swapped", "dropped", "last dropped"],
)
def test_the_round_is_named(tampered, change, check, seq):
    assert named(tampered("journal", on_rounds(change))) == (check, "default", seq)


def test_a_damaged_message_names_its_round(tampered):
    def change(values):
        at = [n for n, value in enumerate(values) if isinstance(unpack(value), Chunk)][2]
        return [*values[:at], values[at][:-1] + b"?", *values[at + 1 :]]

    assert named(tampered("journal", change)) == ("chain", "default", 3)


def test_a_journal_whose_tail_is_gone_is_given_away_by_the_other_topics(tampered):
    def change(values):
        return values[: [n for n, v in enumerate(values) if isinstance(unpack(v), Chunk)][7]]

    assert named(tampered("journal", change)) == ("commands", "default", 8)


def test_a_rewritten_history_is_given_away_by_its_inputs(tampered):
    def change(records):
        labelled = replace(records[0].events[0], labels={"planted": "yes"})
        return instead(resealed([replace(records[0], events=(labelled,)), *records[1:]]))

    verdict = tampered("journal", on_rounds(change))
    assert named(verdict) in (("inputs", "default", 1), ("snapshots", "default", 1))


def forged(value, **fields):
    return encode(replace(decode_command(value), **fields))


@pytest.mark.parametrize(
    ("change", "seq", "words"),
    [
        (lambda v: [v[0], forged(v[1], node="x"), *v[2:]], 3, 'with node "x", where the journal'),
        (lambda v: [v[0], forged(v[0], claim="x"), *v[1:]], 3, 'of "x"'),
        (lambda v: [*v, forged(v[0], seq=9)], 11, "which no round gave"),
        (lambda v: [v[0], *v[2:]], 3, "the commands topic has"),
        (lambda v: [v[0], b"junk", *v[1:]], 3, "not a command"),
    ],
    ids=["edited", "slipped in", "appended", "dropped", "junk"],
)
def test_a_forged_command_is_found(tampered, change, seq, words):
    verdict = tampered("commands", change)
    assert named(verdict) == ("commands", "default", seq)
    assert words in verdict.fault.reason and "partition" in verdict.fault.place


def test_a_forged_snapshot_is_found(tampered):
    def change(values):
        snapshot = unpack(join([unpack(values[-1])]))
        ledger = json.loads(snapshot.ledgers["default"])
        ledger["arrivals"] += 1
        return split(pack(snapshot._replace(ledgers={"default": json.dumps(ledger).encode()})))

    assert named(tampered("snapshots", change))[:2] == ("snapshots", "default")


def test_commands_of_archived_rounds_are_compared_too(kafka, tmp_path):
    asyncio.run(record_run(kafka))
    archives = [tmp_path / "old.avro"]
    archive(kafka, archives[0])
    verdict = audit_topics(kafka, archives)
    assert verdict.checks[4] == Check("commands", "passed", EVERY_COMMAND)
    other = asyncio.run(copied(kafka, "commands", lambda v: [forged(v[0], node="x"), *v[1:]]))
    assert named(audit_topics(other, archives)) == ("commands", "default", 2)
    assert audit_topics(other).checks[4].outcome == "partial"


def test_inputs_of_archived_rounds_are_compared_too(kafka, tmp_path, monkeypatch):
    asyncio.run(record_run(kafka))
    archives = [tmp_path / "old.jsonl"]
    archive(kafka, archives[0])
    every_input = Check("inputs", "passed", "12 inputs journalled once each, unchanged")
    assert audit_topics(kafka, archives).checks[5] == every_input
    assert audit_topics(kafka).checks[5].outcome == "partial"

    def relabelled(kind, value, registry):
        event = read_input(kind, value, registry)
        return replace(event, labels={"a": "b"}) if kind == "nodes" else event

    with monkeypatch.context() as patch:
        patch.setattr(archived_inputs, "read_input", relabelled)
        assert named(audit_topics(kafka, archives)) == ("inputs", "default", 1)
    monkeypatch.setattr(archived_inputs, "source_of", lambda _, message: (message.topic, 9, 9))
    assert "an input was lost" in audit_topics(kafka, archives).fault.reason


def test_input_that_no_worker_has_read_yet_is_no_fault(run):
    asyncio.run(produce(run, "usage", HOME, claim("early")))
    assert audit_topics(run).sound
