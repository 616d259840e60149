"""What each released version stored still opens, whole."""

import gzip
import json
from base64 import b64decode
from pathlib import Path

import pytest

from tallyard.audit.releases import ENGINES
from tallyard.engine import Engine
from tallyard.formats import journal_topic, release, wire
from tallyard.formats.events import read_event
from tallyard.formats.journal_file import read_journal
from tallyard.formats.journal_topic import join, unpack
from tallyard.ledger import snapshot
from tallyard.ledger.invariants import check_ledger
from tallyard.model.events import Invalid
from tallyard.model.record import ENGINE_VERSION, FORMAT_VERSION
from tests.compatibility.record import facts_of
from tests.support.journals import tallyard_json

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.name for path in HERE.glob("format-*")))
def folder(request):
    return HERE / request.param


def topic(folder, name):
    topics = json.loads(gzip.decompress((folder / "topics.json.gz").read_bytes()))
    return [b64decode(value) for value in topics[name]]


def facts(folder):
    return json.loads((folder / "facts.json").read_text())


@pytest.mark.parametrize("name", ["journal.avro", "journal.jsonl.gz"])
def test_a_journal_file_passes_the_audit(folder, name):
    """Rounds are decided again, so this fails too if decisions change in one ENGINE_VERSION."""
    verdict = tallyard_json("audit", folder / name)
    heads = {pool["pool"]: pool["hash"] for pool in verdict["pools"]}
    assert heads == {pool: known["head"][-1] for pool, known in facts(folder).items()}


def test_the_topics_messages_are_those_of_the_journal(folder):
    records = list(read_journal(folder / "journal.avro"))
    chunks = map(unpack, topic(folder, "journal"))
    assert [wire.decode_record(join([chunk])) for chunk in chunks] == records
    commands = [command for record in records for command in record.commands]
    assert [*map(wire.decode_command, topic(folder, "commands"))] == commands
    events = [event for record in records for event in record.events if type(event) is not Invalid]
    assert [*map(read_event, topic(folder, "input"))] == events
    assert unpack(*topic(folder, "checkpoint")).offsets == {"claims": len(records)}


def test_what_uses_nothing_newer_is_written_as_that_release_wrote_it(folder):
    for value in topic(folder, "input"):
        assert wire.encode(read_event(value)) == value
    rounds = [*map(wire.encode_round, read_journal(folder / "journal.avro"))]
    assert [whole for whole, _ in rounds] == [join([unpack(v)]) for v in topic(folder, "journal")]
    assert [value for _, commands in rounds for value in commands] == topic(folder, "commands")


def test_no_schema_changes_once_its_format_is_recorded():
    if journal_topic.FORMAT > 1 and (HERE / f"format-{journal_topic.FORMAT}").exists():
        assert release.unreleased() == [], "raise the formats: see docs/compatibility.md"


def test_a_later_engine_is_marked_and_each_earlier_one_has_its_release():
    assert ENGINE_VERSION == 1 or FORMAT_VERSION > 1, "the first release's audit must refuse it"
    assert {*range(1, ENGINE_VERSION)} <= ENGINES.keys()


def test_a_snapshot_and_the_rounds_after_it_give_the_ledger(folder):
    saved = unpack(join([*map(unpack, topic(folder, "snapshots"))])).ledgers
    engines = {pool: Engine.of(snapshot.load(dumped)) for pool, dumped in saved.items()}
    for record in read_journal(folder / "journal.avro"):
        if record.seq > engines[record.pool].ledger.round_seq:
            engines[record.pool].replay(record)
    for engine in engines.values():
        check_ledger(engine.ledger)
    assert {pool: facts_of(engine.ledger) for pool, engine in engines.items()} == facts(folder)
