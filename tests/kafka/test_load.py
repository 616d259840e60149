"""`tallyard load`, and the open loop under it."""

import asyncio
import json
import signal
from contextlib import aclosing

import pytest

from rigs.checkout import TALLYARD
from rigs.kafka import flags
from tallyard.errors import TallyardError
from tallyard.kafka import open_loop
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.open_loop import OpenLoop, Planned
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import partition_counts
from tallyard.model.events import Claim
from tallyard.model.resources import NOTHING
from tallyard.percentiles import percentile
from tests.kafka.helpers import HOME, claim, eventually, messages, node, running, sample, take
from tests.support.kafka import run_tallyard


async def only_default_is_left(kafka):
    ledgers = await current_ledgers(kafka)
    return len(ledgers) > 1 and {
        pool: (list(ledger.nodes), list(ledger.claims))
        for pool, ledger in ledgers.items()
        if ledger.nodes or ledger.claims
    } == {"default": (["node-0"], ["claim-0"])}


async def test_load_reports_and_leaves_nothing_behind_even_if_interrupted(kafka, client, commands):
    arguments = ["load", "--nodes=8", "--rate=200"]
    async with running(kafka) as worker:
        await client.send(node("node-0"), claim("claim-0"))
        await take(commands, 1)
        done = await asyncio.to_thread(run_tallyard, kafka, *arguments, "--seconds=1", "--json")
        found = json.loads(done.stdout)
        assert found["events"] == 200 and 70 < found["claims"] < 130
        assert 0 < found["events_per_second"] <= 200
        assert 0 < found["latency_ms"]["p50"] <= found["latency_ms"]["max"]
        await eventually(lambda: only_default_is_left(kafka))

        before = sample(worker, "events_total")
        endless = await asyncio.create_subprocess_exec(
            *TALLYARD, *arguments, "--seconds=999", *flags(kafka)
        )
        await eventually(lambda: sample(worker, "events_total") > before + 100)
        endless.send_signal(signal.SIGTERM)
        assert await endless.wait() == 143
        await eventually(lambda: only_default_is_left(kafka))


async def test_load_creates_no_topics(kafka):
    assert "start `tallyard worker`" in run_tallyard(kafka, "load", check=False).stderr
    assert await partition_counts(kafka) == {}


async def timed(kafka, names, rate):
    sender = Sender(kafka)
    plan = [Planned(sender.prepare(Claim(claim=n, resources=NOTHING)), n) for n in names]
    async with (
        open_topic(kafka, "commands", follow=True) as topic,
        aclosing(topic.batches({HOME: 0})) as answers,
    ):
        try:
            return await OpenLoop(kafka, sender, answers).run(plan, rate)
        finally:
            await sender.close()


async def test_a_stall_counts_against_every_claim_that_was_due_in_it(kafka, client):
    async def all_are_sent():
        return len(await messages(kafka, "claims")) == 11

    measuring = asyncio.create_task(timed(kafka, [f"c{n}" for n in range(11)], rate=20))
    await eventually(all_are_sent)
    async with running(kafka):
        waits = (await measuring).waits_ms
    assert len(waits) == 11 and waits[0] >= 500


async def test_with_no_worker_the_run_is_given_up(kafka, client, monkeypatch):
    monkeypatch.setattr(open_loop, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(TallyardError, match="1 claims had no answer"):
        await timed(kafka, ["a"], rate=100)


@pytest.mark.parametrize(("percent", "wait"), [(0, 1), (50, 100), (99, 198), (99.9, 200)])
def test_percentiles_are_by_nearest_rank(percent, wait):
    assert percentile([*range(1, 201)], percent) == wait
