import asyncio

import pytest
from aiokafka.admin import NewPartitions
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tallyard.agents import snapshots
from tallyard.errors import TallyardError
from tallyard.formats.journal_file import read_journal
from tallyard.formats.journal_topic import Snapshot, pack, split, unpack
from tallyard.kafka.archive import archive
from tallyard.kafka.journal import apply_round, current_ledgers, read_snapshots
from tallyard.kafka.reader import open_topic, spans
from tallyard.kafka.topics import (
    ALL_TOPICS,
    admin_client,
    delete_before,
    ensure_topics,
    partition_counts,
    topic_faults,
)
from tallyard.ledger.snapshot import load
from tests.kafka.helpers import (
    HOME,
    brief,
    claim,
    eventually,
    journal,
    node,
    produce,
    running,
    sample,
    take,
)
from tests.support.kafka import run_tallyard


async def saved(kafka):
    async with open_topic(kafka, "snapshots") as topic:
        return [snapshot async for snapshot in read_snapshots(topic, HOME)]


async def fill_with_snapshots(kafka, client, commands, count):
    """Fills a node with `count` claims, with a snapshot after each."""

    async def is_saved(seq):
        ledgers = [load(one.ledgers["default"]) for one in (await saved(kafka))[:1]]
        return ledgers and ledgers[0].command_seq == seq

    async with running(kafka, snapshot_every=1):
        await client.send(node(cpu=count))
        for n in range(count):
            await client.send(claim(f"c{n}"))
            [bind] = await take(commands, 1)
            await eventually(lambda: is_saved(bind.seq))  # noqa: B023


async def assert_recovers_full(kafka, client, commands):
    async with running(kafka):
        await client.send(claim("more"))
        assert brief(await take(commands, 1)) == [("pending", "more")]


async def refusal(kafka, **settings):
    with pytest.raises(TallyardError) as refused:
        async with running(kafka, **settings):
            pass
    return str(refused.value)


@pytest.mark.parametrize("fork_from", [0, 1000], ids=["forked", "inline"])
async def test_recovery_needs_no_journal_behind_the_snapshot(
    kafka, client, commands, monkeypatch, fork_from
):
    monkeypatch.setattr(snapshots, "_FORK_FROM", fork_from)
    await fill_with_snapshots(kafka, client, commands, 2)
    replayed = {}
    for record in await journal(kafka):
        apply_round(replayed, record)
    newest = (await saved(kafka))[0]
    assert load(newest.ledgers["default"]).hash == replayed["default"].hash
    await delete_before(kafka, "journal", HOME, newest.journal_offset)
    await assert_recovers_full(kafka, client, commands)
    assert (await current_ledgers(kafka))["default"].command_seq == 3


async def test_a_damaged_snapshot_falls_back_to_the_one_before(kafka, client, commands, caplog):
    await fill_with_snapshots(kafka, client, commands, 2)
    good = (await saved(kafka))[0]
    await delete_before(kafka, "journal", HOME, good.journal_offset)
    empty = unpack(split(pack(good._replace(ledgers={})))[0])
    damaged = [
        pack(empty._replace(checksum=1)),
        *split(b"no snapshot"),
        *split(pack(Snapshot(good.journal_offset, good.offsets, {"default": b"no ledger"}))),
        b"foreign",
    ]
    await produce(kafka, "snapshots", HOME, *damaged)
    await assert_recovers_full(kafka, client, commands)
    assert caplog.text.count("skipping") == len(damaged)


async def test_with_no_good_snapshot_the_journal_serves_if_it_is_whole(kafka, client, commands):
    await fill_with_snapshots(kafka, client, commands, 2)
    [offset] = await produce(kafka, "snapshots", HOME, b"damaged")
    await delete_before(kafka, "snapshots", HOME, offset)
    await assert_recovers_full(kafka, client, commands)
    await delete_before(kafka, "journal", HOME, 3)
    assert "does not hold offset 0" in await refusal(kafka)


async def test_old_snapshots_are_deleted(kafka, client, commands):
    async def is_trimmed():
        return (await spans(kafka, ["snapshots"], HOME))["snapshots"].start > 0

    await fill_with_snapshots(kafka, client, commands, snapshots.KEPT + 2)
    assert await is_trimmed()
    assert len(await saved(kafka)) >= snapshots.KEPT


async def test_a_forged_journal_message_stops_the_worker(kafka, client):
    [offset] = await produce(kafka, "journal", HOME, b"forged")
    assert f"journal partition {HOME} offset {offset}" in await refusal(kafka)


async def test_input_deleted_unread_is_refused_until_the_operator_agrees(kafka, client, commands):
    await client.send(node(), claim("lost"), claim("kept"))
    await delete_before(kafka, "claims", HOME, 1)
    message = await refusal(kafka)
    assert "offsets 0 to 0 were deleted" in message and "--skip-lost-input" in message
    async with running(kafka, skip_lost_input=True):
        assert brief(await take(commands, 1)) == [("bind", "kept")]
    await delete_before(kafka, "claims", HOME, 2)
    async with running(kafka) as worker:
        assert sample(worker, "partitions_ready") == 2


async def test_a_journal_that_was_replaced_is_refused(kafka, client, commands):
    async def is_gone():
        return "journal" not in await partition_counts(kafka)

    async with running(kafka):
        await client.send(node(), claim("a"))
        await take(commands, 1)
    async with admin_client(kafka) as admin:
        await admin.delete_topics([kafka.topic("journal")])
    await eventually(is_gone)
    assert "would be given again" in await refusal(kafka)


@pytest.mark.parametrize(
    ("kind", "setting", "value", "remedy"),
    [
        ("journal", "retention.ms", "604800000", "retention.ms=-1"),
        ("journal", "retention.bytes", "1000000", "retention.bytes=-1"),
        ("claims", "cleanup.policy", "compact", "cleanup.policy=delete"),
    ],
)
async def test_topics_that_lose_data_are_refused(kafka, client, kind, setting, value, remedy):
    assert await topic_faults(kafka) == []
    settings = {"retention.ms": "-1", setting: value}
    async with admin_client(kafka) as admin:
        resource = ConfigResource(ConfigResourceType.TOPIC, kafka.topic(kind), settings)
        await admin.alter_configs([resource])
    await eventually(lambda: topic_faults(kafka))
    assert f"--topic {kafka.topic(kind)} --add-config {remedy}" in await refusal(kafka)


async def test_unequal_or_changed_partition_counts_are_refused(kafka, client):
    async def grow(kinds):
        async def has_grown():
            return {(await partition_counts(kafka))[kind] for kind in kinds} == {3}

        async with admin_client(kafka) as admin:
            await admin.create_partitions({kafka.topic(kind): NewPartitions(3) for kind in kinds})
        await eventually(has_grown)

    async with running(kafka):
        pass
    await grow(ALL_TOPICS[-1:])
    assert "usage has 3" in await refusal(kafka)
    await grow(ALL_TOPICS[:-1])
    assert "had 2 partitions and now have 3" in await refusal(kafka)


async def test_two_creators_at_once_agree_on_the_partition_count(kafka):
    found = await asyncio.gather(*(ensure_topics(kafka, partitions=n) for n in (1, 2)))
    assert len({count for counts in found for count in counts.values()}) == 1


async def test_archives_and_the_trimmed_journal_hold_each_round_once(
    kafka, client, commands, tmp_path
):
    path = tmp_path / "old.avro"
    assert await asyncio.to_thread(archive, kafka, path) == 0 and not path.exists()
    await fill_with_snapshots(kafka, client, commands, 3)
    whole = await journal(kafka)
    moved = await asyncio.to_thread(archive, kafka, path)
    assert 0 < moved < len(whole)
    assert [*read_journal(path), *await journal(kafka)] == whole
    with pytest.raises(TallyardError, match="never written over"):
        archive(kafka, path)
    await assert_recovers_full(kafka, client, commands)
    await asyncio.to_thread(run_tallyard, kafka, "audit", "--archive", path)
