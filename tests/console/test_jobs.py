"""`/api/jobs`."""

import json

import pytest

from tests.console.serving import console_of
from tests.support.jobs import a_day_of_jobs, cancel, exits, job
from tests.support.journals import HOUR, rounds, saved, tallyard
from tests.support.rounds import GPU, node


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("jobs") / "journal.jsonl", a_day_of_jobs())


def names(rows):
    return [row["job"] for row in rows]


def counts(found):
    return {each["user"]: each["jobs"] for each in found["by_user"]}


async def test_ended_jobs_are_those_of_queue_newest_first(day):
    listed = tallyard("queue", "--ended", "--json", "--journal", day).splitlines()
    async with console_of(day) as console:
        found = await console.get("jobs")
    assert found["ended"] == [json.loads(line) | {"tasks": 0} for line in reversed(listed)]
    assert counts(found) == {
        None: {"not_started": 3},
        "ann": {"failed": 1, "running": 1},
        "bob": {"succeeded": 1, "dependency_failed": 1},
    }
    [sweep] = found["live"]
    assert (sweep["tasks"], sweep["since"]) == ({"running": 1, "waiting": 4}, 5 * HOUR)


async def test_filters_pages_and_the_past(day):
    async with console_of(day) as console:
        for query, live, ended in (
            ({"user": "bob"}, [], ["after", "urgent"]),
            ({"user": "ann", "state": "failed"}, [], ["train"]),
            ({"state": "running"}, ["sweep"], []),
            ({"q": "TYPO", "limit": 1, "ended_offset": 1}, [], ["typo1"]),
            ({"since": "+4h"}, ["sweep"], ["typo2", "typo1", "typo0"]),
            ({"at": "+2h"}, ["train", "after"], ["urgent"]),
        ):
            found = await console.get("jobs", **query)
            assert (names(found["live"]), names(found["ended"])) == (live, ended), query
        assert "since: give a time" in await console.error(400, "jobs", since=3)
        assert "state" in await console.error(400, "jobs", state="done")


async def test_an_array_counts_once_and_a_name_used_again_keeps_its_user(tmp_path):
    journal = rounds(
        (0, node("n1", {GPU: 2}), *job("a", indexes=range(2), user="ann")),
        (1, exits("a_0"), exits("a_1", 2)),
        (2, *job("a", user="bob"), cancel("a")),
    )
    async with console_of(saved(tmp_path / "journal.jsonl", journal)) as console:
        whole, tasks = await console.get("jobs"), await console.get("jobs", array="a")
    assert counts(whole) == {"ann": {"failed": 1}, "bob": {"cancelled": 1}}
    assert [(row["user"], row["tasks"]) for row in whole["ended"]] == [("bob", 0), ("ann", 2)]
    assert counts(tasks) == {"ann": {"succeeded": 1, "failed": 1}}
    assert names(tasks["ended"]) == ["a_1", "a_0"]


async def test_a_job_that_ended_in_its_first_round_has_a_page(tmp_path):
    journal = rounds((0, *job("pair", nodes=2), cancel("pair")))
    async with console_of(saved(tmp_path / "journal.jsonl", journal)) as console:
        page = await console.get("claim", name="pair")
    assert page["steps"][-1]["says"] == "pair was cancelled"
