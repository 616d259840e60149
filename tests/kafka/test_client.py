import asyncio
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from rigs.checkout import ROOT
from tallyard.client import (
    BlockingClient,
    Client,
    Framework,
    KafkaUnavailable,
    LifeCycle,
    StepFailed,
    Steps,
    TallyardError,
)
from tallyard.formats.wire import encode
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.reader import TopicReader
from tallyard.kafka.topics import delete_before, ensure_topics
from tallyard.model.commands import Pending
from tallyard.model.events import Release
from tests.kafka.helpers import (
    ELSEWHERE,
    HOME,
    OTHER_POOL,
    PARTITIONS,
    brief,
    claim,
    eventually,
    journal,
    messages,
    node,
    produce,
    running,
    tag,
    take,
)


async def publish(kafka, *seqs, pool="default", partition=HOME):
    made = [Pending(pool=pool, time=0, seq=n, claim="c", reason="gang", detail="") for n in seqs]
    await produce(kafka, "commands", partition, *map(encode, made), key=pool.encode())


async def seqs(stream):
    return [command.seq async for command in stream]


async def test_commands_resume_after_a_seq_and_never_repeat(kafka, client):
    await publish(kafka, *range(1, 41), 39, 40, 41)
    await publish(kafka, 1, pool=OTHER_POOL, partition=ELSEWHERE)
    assert await seqs(client.commands("default", from_start=True, idle=0)) == [*range(1, 42)]
    stream = client.commands(after={"default": 12}, idle=0)
    assert await seqs(stream) == [*range(13, 42)]
    assert stream.seen == {"default": 41}


async def test_now_is_when_the_stream_opens_and_a_cancelled_wait_loses_nothing(kafka, client):
    await publish(kafka, 1)
    stream = await client.commands().open()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.05)
    await publish(kafka, 2)
    assert [command.seq for command in await take(stream, 1)] == [2]


async def test_a_stream_opened_before_the_topics_exist_misses_nothing(kafka):
    async with Client(kafka) as client:
        stream = await client.commands().open()
        await ensure_topics(kafka, partitions=PARTITIONS)
        await publish(kafka, 1)
        assert [command.seq for command in await take(stream, 1)] == [1]


async def test_commands_that_expired_unread_are_an_error(kafka, client):
    await publish(kafka, 1, 2, 3, 4)
    await delete_before(kafka, "commands", HOME, 3)
    with pytest.raises(TallyardError, match="lacks commands 2 to 3"):
        await seqs(client.commands(after={"default": 1}, idle=0))


async def test_a_stream_goes_on_after_a_failed_wait(kafka, client, monkeypatch):
    async def away(*_):
        monkeypatch.undo()
        raise TimeoutError

    await publish(kafka, 1, 2)
    monkeypatch.setattr(TopicReader, "is_read", away)
    stream = client.commands(from_start=True, idle=0)
    with pytest.raises(KafkaUnavailable):
        await seqs(stream)
    await publish(kafka, 3)
    assert (await seqs(stream))[-1:] == [3]


async def test_a_seq_from_other_topics_is_warned_of(kafka, client, caplog):
    await publish(kafka, 1)
    stream = await client.commands(from_start=True, after={"default": 50}, idle=0).open()
    await publish(kafka, 2, 3)
    assert await seqs(stream) == []
    assert caplog.text.count("all up to 50 are skipped") == 1


def test_a_closed_blocking_client_ends_its_streams_and_sends_nothing(kafka):
    with ThreadPoolExecutor(1) as other, BlockingClient(kafka) as blocking:
        reading = other.submit(list, blocking.commands())
        unread = blocking.commands()
    assert reading.result() == list(unread) == []
    with pytest.raises(TallyardError, match="closed"):
        blocking.send(claim("a"))


@pytest.mark.parametrize("bad", [claim("b", cpu=-1), Release(claim="x" * 513)])
async def test_one_invalid_event_means_that_none_is_sent(kafka, client, bad):
    with pytest.raises(TallyardError, match="event 2 of 2"):
        await client.send(claim("a"), bad)
    assert await messages(kafka, "claims") == []


async def test_the_blocking_client(kafka, client):
    def use():
        with BlockingClient(kafka) as blocking:
            commands = blocking.commands()
            blocking.send(node(), claim("a"), claim("b"))
            return [next(commands), next(commands)]

    async with running(kafka):
        assert brief(await asyncio.to_thread(use)) == [("bind", "a"), ("bind", "b")]


class Scripted(Steps):
    def __init__(self):
        self.calls = []

    async def prebind(self, attempt):
        attempt.state["prepared"] = attempt.number
        if (attempt.claim, attempt.number) == ("flaky", 1):
            raise StepFailed("no volume")

    async def bind(self, attempt):
        self.calls.append(("bind", attempt.claim, attempt.state))
        if attempt.claim == "unknown":
            raise TimeoutError

    async def unreserve(self, attempt):
        self.calls.append(("unreserve", attempt.claim, attempt.state))


async def test_a_definite_failure_frees_and_an_unknown_outcome_holds(kafka, client, commands):
    steps = Scripted()
    life_cycle = LifeCycle(client, steps)
    async with running(kafka):
        await client.send({"type": "pool", "retry_ms": 1}, node(cpu=2))
        await client.send(claim("unknown"), claim("flaky", prebind=True))
        while len(steps.calls) < 3:
            await life_cycle.handle(*await take(commands, 1))
        await client.send(claim("late"))
        assert brief(await take(commands, 1)) == [("pending", "late")]
    assert steps.calls == [
        ("bind", "unknown", {}),
        ("unreserve", "flaky", {"prepared": 1}),
        ("bind", "flaky", {"prepared": 2}),
    ]
    events = [event for record in await journal(kafka) for event in record.events]
    assert [(e.claim, e.attempt, e.step, e.reason) for e in events if tag(e) == "ack"] == [
        ("flaky", 1, "prebind", "no volume"),
        ("flaky", 2, "prebind", None),
        ("flaky", 2, "bind", None),
    ]


class Stopping(Steps):
    async def revoke(self, attempt, deadline):
        pass


@pytest.mark.parametrize("cause", [{"type": "node_down"}, {"type": "node_drain", "evict": True}])
async def test_a_stale_revoke_ends_no_new_claim_of_the_same_id(kafka, client, commands, cause):
    life_cycle = LifeCycle(client, Stopping())
    async with running(kafka):
        await client.send(node(), claim("a"), cause | {"node": "n1"})
        _, revoke = await take(commands, 2)
        if revoke.reason == "drain":
            await life_cycle.handle(revoke)
        await client.send(node(cpu=1), claim("a"))
        assert brief(await take(commands, 1)) == [("bind", "a")]
        await life_cycle.handle(revoke)
        await client.send(claim("b"))
        assert brief(await take(commands, 1)) == [("pending", "b")]


async def test_steps_may_keep_the_release_for_later(kafka, client, commands):
    class Asking(Stopping):
        releases_after_revoke = False

    life_cycle = LifeCycle(client, Asking())
    async with running(kafka):
        await client.send(node(), claim("a"), {"type": "node_drain", "node": "n1", "evict": True})
        _, revoke = await take(commands, 2)
        await life_cycle.handle(revoke)
        await client.send(node(cpu=1), claim("b"))
        assert brief(await take(commands, 1)) == [("pending", "b")]
        await life_cycle.release("a")
        assert brief(await take(commands, 1)) == [("bind", "b")]


async def test_a_framework_tracks_its_offers_and_claims(kafka, client):
    async with running(kafka), Framework(client, "f", ["ml"]) as framework:
        await client.send(node(cpu=2))
        [offer] = await take(framework, 1)
        assert framework.offers == {offer.offer: offer}
        with pytest.raises(TallyardError, match="not an amount"):
            await framework.accept([offer], [{"claim": "big", "resources": {"cpu": "x"}}])
        assert (framework.offers, framework.claims) == ({offer.offer: offer}, set())
        await framework.accept([offer], [{"claim": "big", "resources": {"cpu": 3}}], refuse_ms=0)
        reject, offer = await take(framework, 2)
        assert (tag(reject), framework.claims) == ("reject", set())
        await client.send(claim("of-another", 2))
        assert [tag(command) for command in await take(framework, 1)] == ["rescind"]
        assert framework.offers == {}


@asynccontextmanager
async def example(kafka, name, *arguments):
    env = os.environ | {"TALLYARD_BROKERS": kafka.brokers, "TALLYARD_PREFIX": kafka.prefix}
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=-1)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_example_framework_runs_its_batch(kafka, client):
    async def is_empty():
        ledger = (await current_ledgers(kafka))["default"]
        return not (ledger.claims or ledger.offers)

    await client.send(node("n1", 2), node("n2", 1))
    async with running(kafka), example(kafka, "batch_framework.py", "7", "0.01") as process:
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0
        await eventually(is_empty)
    ran = sorted(line.split()[0] for line in output.splitlines() if " ran on " in line)
    assert ran == [f"task-{number}" for number in range(7)]


async def test_the_example_consumer_applies_binds_and_revokes(kafka, client, commands, tmp_path):
    async def is_released():
        return not (await current_ledgers(kafka))["default"].claims

    gpus = {"nvidia.com/gpu": 2}
    devices = tmp_path / "claim-ns%2Fpod" / "devices.json"
    async with running(kafka), example(kafka, "bind_consumer.py", "n1", tmp_path):
        await client.send(node(resources=gpus), claim("ns/pod", resources=gpus, prebind=True))
        assert brief(await take(commands, 2)) == [("prebind", "ns/pod"), ("bind", "ns/pod")]
        written = await eventually(lambda: devices.exists() and devices.read_text())
        assert sorted(json.loads(written)["nvidia.com/gpu"]) == [0, 1]
        await client.send({"type": "node_drain", "node": "n1", "evict": True})
        await eventually(is_released)
    assert not devices.parent.exists()


async def test_the_programs_in_the_docs_run(kafka, client, tmp_path):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "client.md").read_text(), re.S)
    printed = []
    async with running(kafka):
        for program in programs:
            (tmp_path / "program.py").write_text(program)
            async with example(kafka, tmp_path / "program.py") as process:
                printed.append((await process.communicate())[0].decode())
                assert process.returncode == 0
    assert printed == ["train runs on n1\n", "1 train\n", "task runs on n1\n"]


def test_the_client_imports_neither_faust_nor_numba():
    check = "import sys, tallyard.client; sys.exit(bool({'faust', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)
