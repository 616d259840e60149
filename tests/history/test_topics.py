"""The read commands on a real broker, before and after its journal is trimmed."""

import asyncio
import time

import pytest

from rigs.kafka import flags
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.history.report import report
from tallyard.kafka.archive import archive
from tallyard.kafka.reader import spans
from tallyard.kafka.topics import delete_before
from tests.kafka.helpers import HOME, eventually, journal, running
from tests.kafka.recorded import record_run
from tests.support.journals import tallyard, tallyard_json


def holders(view):
    return [claim["claim"] for claim in view["claims"]]


def test_the_topics_answer_as_their_export_does_and_as_much_as_is_left(kafka, tmp_path):
    asyncio.run(record_run(kafka))
    topics, file = flags(kafka), ["--journal", tmp_path / "j.avro"]
    tallyard("export", file[1], *topics)
    for words in (
        ["describe", "node", "n1", "--at", "4"],
        ["describe", "pool", "default", "--at", "10"],
        ["explain", "c", "--at", "5"],
        ["explain", "a", "--at", "10"],
        ["explain", "c", "--at", "10"],
        ["history", "a"],
        ["report", "--pool", "default", "--until", "10"],
        ["replay", "--pool", "default", "--set", "placement=spread"],
    ):
        assert tallyard_json(*words, *topics) == tallyard_json(*words, *file), words
    assert holders(tallyard_json("describe", "node", "n1", "--at", "4", *topics)) == ["a", "b"]
    asked = time.time() * 1000
    assert tallyard_json("explain", "d", *topics)["now"] >= int(asked)

    archived = tmp_path / "old.avro"
    assert 1 < archive(kafka, archived) < 12
    latest = tallyard_json("describe", "node", "n1", *topics)
    assert holders(latest) == ["b", "c", "astray"]
    assert "It was bound on n1" in tallyard_json("explain", "b", *topics)["summary"]
    with pytest.raises(TallyardError, match="--archive FILE"):
        tallyard("describe", "node", "n1", "--at", "1", *topics)
    whole = [*topics, "--archive", archived]
    assert holders(tallyard_json("describe", "node", "n1", "--at", "2", *whole)) == ["a"]
    assert tallyard_json("history", "e", *topics)["trimmed"]
    assert tallyard_json("history", "a", *whole) == tallyard_json("history", "a", *file)
    replayed = tallyard_json("replay", "--pool", "default", *topics)
    assert replayed["replayed"] == replayed["recorded"]
    assert "Sound as far as checked" in tallyard("audit", *topics)
    assert tallyard_json("audit", "--strict", *whole)["rounds"] == 12


def test_what_a_trimmed_journal_leaves_out_is_said(kafka, tmp_path, caplog):
    asyncio.run(record_run(kafka))
    end = asyncio.run(spans(kafka, ["journal"], HOME))["journal"].stop
    archive(kafka, tmp_path / "old.avro")
    assert report(Journal(kafka), "default")
    assert "leaves out the early rounds of 'default'" in caplog.text

    asyncio.run(delete_before(kafka, "journal", HOME, end))  # As for a pool that has gone idle.
    for words in (["history", "a"], ["export", tmp_path / "j.avro", "--pool", "default"]):
        with pytest.raises(TallyardError, match="trimmed, and --archive FILE"):
            tallyard(*words, *flags(kafka))
    assert "'default' were trimmed" in tallyard("export", tmp_path / "j.avro", *flags(kafka))


async def test_a_role_that_is_set_is_listed(kafka):
    async with running(kafka):
        words = ["set", "eng/ml", "--weight=2", "--guarantee=cpu=4", *flags(kafka)]
        printed = await asyncio.to_thread(tallyard, "role", *words)
        await eventually(lambda: journal(kafka))
    assert "weight 2; guarantee: cpu 4; limit: none" in printed
    [eng] = (await asyncio.to_thread(tallyard_json, "role", "list", *flags(kafka)))["roles"]
    [ml] = eng["children"]
    assert (ml["role"], ml["weight"], ml["guarantee"]) == ("eng/ml", 2, {"cpu": 4})
