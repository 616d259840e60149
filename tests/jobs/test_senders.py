"""What reads the journal without a ledger believes nothing that another sender slips into it."""

import pytest
from msgspec.structs import replace

from tallyard.audit.files import audit_records
from tallyard.formats.wire import decode_record, encode
from tallyard.history.ended_jobs import ended_jobs
from tallyard.jobs.story import Story
from tests.support.journals import resealed
from tests.support.rounds import Pool, claim, node, release

BOB = {"sender": "bob", "id": "used"}


def job(**fields):
    return claim("j", {"cpu": 1}, command=["true"], job={"name": "j", "submission": "s"}, **fields)


@pytest.fixture(scope="module")
def records():
    """An `id` that bob has used makes the engine ignore his event, with no `reject`."""
    pool = Pool()
    senders = [{"type": "sender", "name": name, "roles": ["*"]} for name in ("alice", "bob")]
    pool.send(node("n1", {"cpu": 1}), *senders, release("nothing") | BOB)
    pool.send(job(**BOB))
    pool.send(job(sender="alice", id="s-0"))
    pool.send(release("j") | BOB | {"attempt": 1, "outcome": {"status": 0, "stdout": "forged"}})
    pool.send(release("j") | BOB | {"id": "s-1"})
    pool.send(release("j") | {"attempt": 1, "outcome": {"status": 0, "stdout": "real"}})
    return [decode_record(encode(record)) for record in pool.records]


@pytest.mark.parametrize("submission", ["s", None])
def test_a_story_has_only_its_owners_events_and_the_agents(records, submission):
    story = Story("j", submission)
    for record in records:
        story.follow(record)
    assert (story.first.user, story.rejects) == ("alice", [])
    assert [run.outcome.stdout for run in story.runs.values()] == ["real"]


def test_an_ended_job_is_its_owners(records):
    assert [row.user for row in ended_jobs(records)] == ["alice"]


def test_the_audit_finds_a_repeat_that_is_hidden(records):
    assert audit_records(records).sound
    hidden = resealed([replace(record, repeats=()) for record in records])
    assert audit_records(hidden).fault.check == "decisions"
