import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tallyard.agents import inbox, snapshots, term
from tallyard.errors import TallyardError
from tallyard.formats.journal_file import read_journal
from tallyard.formats.journal_topic import Snapshot, pack, split, unpack
from tallyard.kafka.archive import archive
from tallyard.kafka.journal import apply_round, current_ledgers, read_snapshots
from tallyard.kafka.reader import open_topic, spans
from tallyard.kafka.topics import (
    admin_client,
    delete_before,
    ensure_topics,
    topic_faults,
)
from tallyard.ledger.snapshot import load
from tests.kafka.helpers import (
    HOME,
    assert_sound,
    brief,
    claim,
    delete_topic,
    eventually,
    journal,
    node,
    produce,
    refusal,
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


async def test_a_journal_that_was_replaced_is_refused(kafka, client, commands):
    async with running(kafka):
        await client.send(node(), claim("a"))
        await take(commands, 1)
    await delete_topic(kafka, "journal")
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


@pytest.mark.parametrize("snapshot_every", [1, 10_000], ids=["from a snapshot", "from the journal"])
async def test_an_heir_remembers_a_usage_spike(
    kafka, client, commands, monkeypatch, snapshot_every
):
    """Its owner of 16 cores has used one for hours, and lately 15. Little may be lent."""
    now = term._now()
    monkeypatch.setattr(term, "_now", lambda: now)

    async def report(worker, *cores):
        nonlocal now
        for used in cores:
            now, before = now + 240_000, sample(worker, "events_total")
            usage = {"type": "usage", "node": "n1", "claims": {"owner": {"cpu": used}}}
            await client.send(usage)
            await eventually(lambda: sample(worker, "events_total") > before)  # noqa: B023

    async def supply():
        return (await current_ledgers(kafka))["default"].nodes["n1"].supply.amounts.get("cpu", 0)

    monkeypatch.setattr(inbox, "USAGE_REST_SECONDS", 0)
    estimator = {"type": "pool", "oversubscription": {"estimator": "usage"}}
    async with running(kafka, snapshot_every=snapshot_every) as worker:
        await client.send(estimator, node(cpu=16), claim("owner", 16, throttleable=True))
        await take(commands, 1)
        await report(worker, *[1] * 32)
        calm = await supply()
    async with running(kafka) as worker:
        await report(worker, 15, 15, 1)
        after_spike = await supply()
    async with running(kafka) as heir:
        await report(heir, 1)
        await client.send(claim("guest", calm / 1000, tier="scavenged"))
        answers = (one async for one in commands if one.claim == "guest")
        assert brief(await take(answers, 1)) == [("pending", "guest")]
    assert await supply() <= after_spike < 2000 < 7500 <= calm
    await assert_sound(kafka)
