"""Topics that workers write, when they are deleted or replaced."""

import asyncio
from contextlib import suppress

import pytest

from rigs.kafka import until_decided
from rigs.node import Agent
from tallyard.agents import term, transactions
from tallyard.agents import worker as workers
from tallyard.audit import cursor
from tallyard.audit.topics import audit_topics
from tallyard.client import TallyardError, stream
from tallyard.formats.wire import encode
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.network import fetcher
from tallyard.kafka.reader import TopicMissing
from tallyard.kafka.topics import JSON_COMMANDS
from tallyard.model.commands import Reject
from tests.kafka.helpers import (
    HOME,
    assert_sound,
    brief,
    claim,
    delete_topic,
    eventually,
    findings,
    messages,
    node,
    produce,
    refusal,
    replace_topic,
    running,
    stall,
    take,
)


async def test_replaced_commands_wait_for_the_operator_and_consumers_read_on(
    kafka, client, commands, tmp_path, monkeypatch
):
    def job(name):
        return claim(name, 0.1, command=["touch", str(tmp_path / name)])

    agent = Agent(kafka, tmp_path, "n1", '{"cpu": 4}')
    try:
        async with running(kafka) as worker:
            await client.send(job("before"))
            await eventually((tmp_path / "before").exists)
            await replace_topic(kafka, "commands")
            assert "consumers may have missed commands" in await stall(worker, "lost_input")
        said = await refusal(kafka)
        assert "--skip-lost-input" in said and f"failed: {said}" in await findings(
            kafka, "progress"
        )
        check = await assert_sound(kafka, "commands")
        assert check.outcome == "partial" and check.gaps[0].startswith("not yet accepted")
        async with running(kafka, skip_lost_input=True):
            await client.send(job("after"))
            await eventually((tmp_path / "after").exists)
    finally:
        agent.close()
    assert await findings(kafka, "progress") == []
    check = await assert_sound(kafka, "commands")
    assert check.detail.startswith("1 command on the topic, exactly the journal's; ")
    assert "were on a topic that has since been deleted" in check.detail
    assert [gap[:9] for gap in check.gaps] == ["accepted:"] * 2
    monkeypatch.setattr(cursor, "PATIENCE_SECONDS", 0.1)
    await produce(kafka, "commands", HOME, (await messages(kafka, "commands"))[0].value)
    assert (await asyncio.to_thread(audit_topics, kafka)).fault.check == "commands"


@pytest.mark.parametrize(
    ("seqs", "said"),
    [([3], None), (range(3, 20), None), ([4], "lacks commands 3 to 3"), ([1], "has gone back")],
    ids=["shorter", "longer", "one is lost", "counted anew"],
)
async def test_a_stream_reads_a_new_topic_from_its_start_and_names_what_it_lacks(
    kafka, client, commands, seqs, said
):
    async def publish(seqs):
        values = [
            encode(Reject(pool="default", seq=seq, time=0, reason="", event=0)) for seq in seqs
        ]
        await produce(kafka, "commands", HOME, *values)

    await publish([1, 2])
    await take(commands, 2)
    await replace_topic(kafka, "commands")
    await publish(seqs)
    await asyncio.sleep(stream._CHECK_SECONDS)
    if said:
        with pytest.raises(TallyardError, match=said):
            await take(commands, 1)
    else:
        assert [one.seq for one in await take(commands, len(seqs))] == list(seqs)


async def test_an_agent_outlives_commands_that_were_deleted_before_it_read_them(
    kafka, client, tmp_path
):
    def job(name):
        return claim(name, 0.1, command=["touch", str(tmp_path / name)])

    agent = Agent(kafka, tmp_path, "n1", '{"cpu": 4}')
    try:
        async with running(kafka):
            await client.send(job("before"))
            await eventually((tmp_path / "before").exists)
            await until_decided(kafka)
        await replace_topic(kafka, "commands")
        last = (await current_ledgers(kafka))["default"].command_seq
        late = Reject(pool="default", seq=last + 5, time=0, reason="", event=0)
        await produce(kafka, "commands", HOME, encode(late))
        await eventually(lambda: agent.process.poll() or "have expired" in agent.log.read_text())
        assert agent.process.poll() is None
    finally:
        agent.close()


async def test_deleted_json_commands_are_named_until_a_worker_starts(
    kafka, client, commands, monkeypatch, caplog
):
    monkeypatch.setattr(term, "STALL_SECONDS", 0.2)
    # News must come more often than that, or a healthy partition seems to hear nothing.
    monkeypatch.setattr(fetcher, "NEWS_SECONDS", 0.02)
    monkeypatch.setattr(workers, "_HEAR_SECONDS", 0)
    monkeypatch.setattr(transactions, "COMMIT_SECONDS", 2)
    said = f"{kafka.topic(JSON_COMMANDS)} is missing; `tallyard worker --json-commands` creates it"
    async with running(kafka, json_commands=True) as worker:
        await client.send(node(), claim("a"))
        await take(commands, 1)
        await delete_topic(kafka, JSON_COMMANDS)
        assert said in await stall(worker, "topic_missing")
        await client.send(claim("b"))
        await eventually(lambda: caplog.text.count(f"{said} when it starts; recovering") > 1)
        assert HOME not in worker.terms()
        assert {one.cause for one in worker.stalls()} == {"topic_missing"}
        assert said in str(await findings(kafka, "progress"))
    async with running(kafka, json_commands=True):
        assert brief(await take(commands, 1)) == [("bind", "b")]
    assert f"{kafka.topic(JSON_COMMANDS)} partition {HOME} was replaced" in caplog.text
    assert len(await messages(kafka, JSON_COMMANDS)) == 1
    await delete_topic(kafka, JSON_COMMANDS)
    async with running(kafka):
        await until_decided(kafka)
    assert await findings(kafka, "progress") == []


async def test_topics_that_no_decision_depends_on_are_replaced_with_a_warning(
    kafka, client, commands, monkeypatch, caplog
):
    monkeypatch.setattr(workers, "_RECHECK_SECONDS", 0.5)
    async with running(kafka, snapshot_every=1):
        await client.send(node(), claim("a"))
        await take(commands, 1)
        published = {message.key for message in await messages(kafka, "schemas")}
        for kind in ("rejected", "snapshots"):
            await replace_topic(kafka, kind)
        await delete_topic(kafka, "schemas")
        for kind in ("rejected", "snapshots"):
            said = f"{kafka.topic(kind)} partition {HOME} was replaced"
            await eventually(lambda said=said: said in caplog.text)
        await client.send(claim("b"))
        assert brief(await take(commands, 1)) == [("bind", "b")]

        async def is_published():
            with suppress(TopicMissing):
                return {message.key for message in await messages(kafka, "schemas")} == published

        await eventually(is_published)
    assert (await assert_sound(kafka)).outcome == "passed"


async def test_refused_starts_do_not_fill_a_replaced_journal_up_to_its_snapshot(
    kafka, client, commands
):
    await client.send(node(), claim("a"))
    async with running(kafka, snapshot_every=1):
        await eventually(lambda: messages(kafka, "snapshots"))
    await delete_topic(kafka, "journal")
    assert "where its newest good snapshot ends" in await refusal(kafka)
    assert [one for one in await messages(kafka, "journal") if one.partition == HOME] == []
