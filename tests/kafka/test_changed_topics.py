"""Topics that are deleted, replaced, trimmed or given more partitions."""

import asyncio

import pytest
from aiokafka.admin import NewPartitions

from rigs.kafka import until_decided
from tallyard.agents import term
from tallyard.client import Client
from tallyard.kafka.archive import archive
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.topics import (
    ALL_TOPICS,
    admin_client,
    delete_before,
    ensure_topics,
    partition_counts,
    partition_of,
)
from tests.kafka.helpers import (
    ELSEWHERE,
    HOME,
    assert_sound,
    brief,
    claim,
    delete_topic,
    eventually,
    findings,
    node,
    produce,
    refusal,
    replace_topic,
    running,
    sample,
    set_partitions,
    stall,
    take,
)
from tests.kafka.recorded import record_run
from tests.support.kafka import run_tallyard


def claims(start, stop):
    return [claim(f"c{n}") for n in range(start, stop)]


@pytest.mark.parametrize("refilled", [2, 15], ids=["shorter", "longer"])
async def test_a_replaced_topic_is_refused_until_the_operator_agrees(
    kafka, client, commands, refilled
):
    async with running(kafka, snapshot_every=1):
        await client.send(node(cpu=100), *claims(0, 5))
        await produce(kafka, "claims", ELSEWHERE, *claims(5, 10))
        await take(commands, 10)
    await delete_topic(kafka, "claims")
    await ensure_topics(kafka)
    await produce(kafka, "claims", HOME, *claims(10, 10 + refilled))
    said = await refusal(kafka)
    assert "was replaced" in said and "--skip-lost-input" in said
    assert f"failed: {said}" in await findings(kafka, "progress")
    assert [gap[:17] for gap in (await assert_sound(kafka)).gaps] == ["not yet accepted:"] * 2

    async with running(kafka, skip_lost_input=True):
        await produce(kafka, "claims", ELSEWHERE, claim("far"))
        names = [one["claim"] for one in claims(10, 10 + refilled)] + ["far"]
        assert brief(await take(commands, len(names))) == [("bind", name) for name in names]
    async with running(kafka):
        assert await findings(kafka, "progress") == []
    check = await assert_sound(kafka)
    assert (check.outcome, check.detail) == (
        "partial",
        f"{refilled + 2} inputs journalled once each, unchanged; "
        "10 more came on a topic that has since been deleted; 2 gaps",
    )
    assert [gap.partition(",")[0] for gap in check.gaps] == [
        f"accepted: {kafka.topic('claims')} partition {number} was replaced" for number in (0, 1)
    ]


async def test_input_deleted_unread_is_refused_until_the_operator_agrees(kafka, client, commands):
    await client.send(node(), claim("lost"), claim("kept"))
    await delete_before(kafka, "claims", HOME, 1)
    said = await refusal(kafka)
    assert "offsets 0 to 0 were deleted" in said and "--skip-lost-input" in said
    assert await findings(kafka, "progress") == [f"failed: {said}"]
    async with running(kafka, skip_lost_input=True):
        assert brief(await take(commands, 1)) == [("bind", "kept")]
    check = await assert_sound(kafka)
    assert check.detail.startswith("2 inputs") and "offsets 0 to 0 were deleted" in check.gaps[0]
    await delete_before(kafka, "claims", HOME, 2)
    async with running(kafka) as worker:
        assert sample(worker, "partitions_ready") == 2


async def test_a_topic_deleted_under_a_worker_is_reported_and_stops_the_timers(
    kafka, client, commands, monkeypatch
):
    monkeypatch.setattr(term, "STALL_SECONDS", 3.5)
    monkeypatch.setattr(term, "DEAF_SECONDS", 0.1)
    async with running(kafka) as worker:
        await client.send({"type": "pool", "prebind_timeout_ms": 3000}, node())
        await client.send(claim("a", prebind=True))
        await take(commands, 1)
        await delete_topic(kafka, "claims")
        assert f"{kafka.topic('claims')} is missing" in await stall(worker, "topic_missing")
        assert (
            sample(worker, "commands_total", pool="default", type="unreserve", reason="timeout")
            == 0
        )
        await ensure_topics(kafka)
        await produce(kafka, "claims", HOME, *claims(0, 5))
        assert "--skip-lost-input" in await stall(worker, "lost_input")
    assert list((await current_ledgers(kafka))["default"].claims) == ["a"]


@pytest.mark.parametrize("kinds", [["claims"], ALL_TOPICS], ids=["claims", "all"])
async def test_pools_stay_where_they_are_when_partitions_are_added(kafka, client, kinds):
    async def has_grown():
        return {(await partition_counts(kafka))[kind] for kind in kinds} == {5}

    pool = next(name for name in "abcdefgh" if partition_of(name, 5) > 1)
    commands = client.commands(pool, from_start=True)
    async with running(kafka) as first, running(kafka) as second:
        await client.send(node(cpu=100, pool=pool), claim("before", pool=pool))
        await take(commands, 1)
        async with admin_client(kafka) as admin:
            await admin.create_partitions({kafka.topic(kind): NewPartitions(5) for kind in kinds})
        await eventually(has_grown)
        for number in range(5):
            await produce(kafka, "claims", number, claim(f"p{number}", pool=pool))
        assert sorted(brief(await take(commands, 5))) == [("bind", f"p{n}") for n in range(5)]
        await eventually(lambda: len(first.terms()) == len(second.terms()) == 1)
    async with running(kafka, snapshot_every=1), Client(kafka) as later:
        commands = await later.commands(pool).open()
        await later.send(claim("after", pool=pool))
        assert [(bind.claim, bind.seq) for bind in await take(commands, 1)] == [("after", 7)]
        await asyncio.wait_for(until_decided(kafka), 60)
    assert not [one for one in await findings(kafka, "topics") if one.startswith("failed")]
    assert (await assert_sound(kafka)).detail == "8 inputs journalled once each, unchanged"


async def test_a_topic_that_comes_back_smaller_can_be_accepted_and_can_grow_again(
    kafka, client, commands
):
    await set_partitions(kafka, "claims", 4)
    async with running(kafka, snapshot_every=1):
        await client.send(node(cpu=100))
        for number in (2, 3):
            await produce(kafka, "claims", number, claim(f"old{number}"))
        await take(commands, 2)
    await replace_topic(kafka, "claims")
    assert len(await findings(kafka, "progress")) == 4
    async with running(kafka, skip_lost_input=True):
        await until_decided(kafka)
    assert await findings(kafka, "progress") == []
    async with running(kafka) as worker:
        await set_partitions(kafka, "claims", 4)
        for number in (2, 3):
            await produce(kafka, "claims", number, claim(f"new{number}"))
        assert sorted(brief(await take(commands, 2))) == [("bind", "new2"), ("bind", "new3")]
    assert sample(worker, "doubts_total") == 0
    printed = (await asyncio.to_thread(run_tallyard, kafka, "audit")).stdout
    assert [line.strip().partition(",")[0] for line in printed.splitlines() if "acc" in line] == [
        f"accepted: {kafka.topic('claims')} partition {number} was replaced" for number in range(4)
    ]


async def test_skipping_accepts_nothing_that_is_lost_later(kafka, client, commands):
    await client.send(node(), claim("lost"), claim("kept"))
    await delete_before(kafka, "claims", HOME, 1)
    async with running(kafka, skip_lost_input=True) as worker:
        await take(commands, 1)
        await replace_topic(kafka, "claims")
        assert "--skip-lost-input" in await stall(worker, "lost_input")
    accepted = [gap for gap in (await assert_sound(kafka)).gaps if gap.startswith("accepted")]
    assert len(accepted) == 1 and "offsets 0 to 0 were deleted" in accepted[0]


async def test_a_topic_that_is_replaced_after_an_archive_is_a_gap_to_the_audit(kafka, tmp_path):
    await record_run(kafka)
    assert await asyncio.to_thread(archive, kafka, tmp_path / "old.avro")
    await replace_topic(kafka, "claims")
    await produce(kafka, "claims", HOME, *claims(0, 30))
    assert [gap[:17] for gap in (await assert_sound(kafka)).gaps] == ["not yet accepted:"] * 2
