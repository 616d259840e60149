"""Throughput and latency through a real Kafka, beside programs that only copy a topic.

python -m load.pipeline [--nodes 1000] [--events 100000] [--seconds 20] [--runs 3]
"""

import argparse
import asyncio
import gc
import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from statistics import median, quantiles

from load.kafka_rig import report, scratch, send_all, until_decided
from tallyard.client import Client
from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.formats.wire import layout_of
from tallyard.kafka.journal import records
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import ensure_topics
from tallyard.model.events import Claim
from tallyard.placement import warm_up
from tallyard.simulation.synthetic import Churn
from tests.support.kafka import Worker, new_connection
from tests.support.needs import ROOT, TALLYARD


@asynccontextmanager
async def running(program, kafka, directory):
    if program == "tallyard":
        process = Worker(kafka, directory / "worker.log", partitions=1).wait_ready().process
    else:
        command = [sys.executable, "-m", "load.copiers", program, kafka.brokers, kafka.prefix]
        process = subprocess.Popen(
            command, cwd=directory, env=os.environ | {"PYTHONPATH": str(ROOT)}
        )
    try:
        yield
    finally:
        process.terminate() if program == "tallyard" else process.kill()
        process.wait()


async def prepared(brokers, events):
    kafka = new_connection(brokers)
    await ensure_topics(kafka, partitions=1)
    async with Client(kafka) as client:
        await send_all(client, events)
    return kafka


async def append_times(kafka, kind):
    async with open_topic(kafka, kind) as topic:
        batches = topic.batches({0: 0}, await topic.ends())
        return [message.timestamp async for batch in batches for message in batch]


async def tallyard_rates(brokers, directory, fill, churn):
    """The worker's rate over a backlog, and the bare engine's over the very same rounds."""
    kafka = await prepared(brokers, fill + churn)
    async with running("tallyard", kafka, directory):
        await until_decided(kafka)
    journal, commands = [r async for r in records(kafka)], await append_times(kafka, "commands")
    engine, filled = Engine("default"), 0
    while filled < len(fill):
        record = journal.pop(0)
        filled += len(engine.round(record.time, record.events, record.sources).events)
    events = sum(len(record.events) for record in journal)
    gc.freeze()  # The journal that this process holds is no cost of the engine's.
    began = time.perf_counter()
    for record in journal:
        engine.round(record.time, record.events, record.sources)
    alone = time.perf_counter() - began
    gc.unfreeze()
    assert engine.ledger.hash == journal[-1].hash, "the engine decided otherwise than the worker"
    return events / ((commands[-1] - journal[0].time) / 1000), events / alone


async def faust_rate(brokers, directory, churn):
    kafka = await prepared(brokers, churn)
    async with running("faust", kafka, directory), open_topic(kafka, "commands") as copies:
        async with asyncio.timeout(600):
            while (await copies.ends())[0] < len(churn):
                await asyncio.sleep(0.5)
    times = await append_times(kafka, "commands")
    return len(times) / ((times[-1] - times[0]) / 1000)


def simulate_rate(directory, fill, churn):
    """One event a line, less the time for starting up and filling the pool."""
    seconds = []
    for events in (fill, fill + churn):
        path = directory / "events.jsonl"
        path.write_text("".join(json.dumps(event) + "\n" for event in events))
        began = time.perf_counter()
        subprocess.run(
            [*TALLYARD, "simulate", path, "--json"], stdout=subprocess.DEVNULL, check=True
        )
        seconds.append(time.perf_counter() - began)
    return len(churn) / (seconds[1] - seconds[0])


async def latencies(program, brokers, directory, fill, churn, rate):
    """From when a claim was due to be sent to when its first committed answer is read, in ms."""
    kafka = await prepared(brokers, fill)
    events, sender = [event_from(fields) for fields in churn], Sender(kafka)
    messages = [sender.prepare(event) for event in events]
    async with (
        running(program, kafka, directory),
        open_topic(kafka, "commands", follow=True) as answers,
    ):
        arrivals, batches = [], answers.batches({0: 0})

        async def read_until(name):
            async for batch in batches:
                arrivals.append((time.perf_counter(), batch))
                if any(name in message.value for message in batch):
                    return

        await read_until(fill[-1]["claim"].encode())
        last = next(event for event in reversed(events) if isinstance(event, Claim))
        reading = asyncio.create_task(read_until(last.claim.encode()))
        began = await produce_open_loop(sender, messages, rate)
        await asyncio.wait_for(reading, 120)
    await sender.close()
    due = {e.claim: began + n / rate for n, e in enumerate(events) if isinstance(e, Claim)}
    waits = []
    for moment, batch in arrivals:
        for message in batch:
            layout, start = layout_of(message.value)
            if sent := due.pop(layout.read(message.value, start).get("claim"), None):
                waits.append(1000 * (moment - sent))
    assert not due, f"{len(due)} claims got no answer"
    return waits[len(waits) // 10 :]  # The first tenth warms the broker and the connections.


async def produce_open_loop(sender, messages, rate):
    """Never waits for an earlier send, so a stall counts against all that was due during it."""
    gc.disable()
    began, sent = time.perf_counter(), 0
    async with asyncio.TaskGroup() as sends:
        while sent < len(messages):
            await asyncio.sleep(0.002)
            due = min(len(messages), 1 + int((time.perf_counter() - began) * rate))
            if due > sent:
                sends.create_task(sender.send(messages[sent:due]))
            sent = due
    gc.enable()
    return began


async def measure(brokers, directory, given, seed):
    workload = Churn(given.nodes, seed)
    fill, churn = workload.fill(), [workload.next() for _ in range(given.events)]
    found = {}
    found["worker, events/s"], found["engine, events/s"] = peak, alone = await tallyard_rates(
        brokers, directory, fill, churn
    )
    found["simulate, events/s"] = simulate_rate(directory, fill, churn[: len(churn) // 5])
    found["Faust copy, events/s"] = copy = await faust_rate(brokers, directory, churn[:30_000])
    found["worker / Faust copy (target 3 or more)"] = peak / copy
    found["worker / engine (target 0.5 or more)"] = peak / alone
    while len(churn) < (needed := int(given.seconds * peak / 5)):
        churn.append(workload.next())
    for program in ("tallyard", "transactional", "transactional-tuned"):
        waits = await latencies(program, brokers, directory, fill, churn[:needed], peak / 5)
        found[f"{program}, median ms"] = median(waits)
        found[f"{program}, p99 ms"] = quantiles(waits, n=100)[-1]
    ours = found["tallyard, p99 ms"]
    found["p99 / transactional (target 2 or less)"] = ours / found["transactional, p99 ms"]
    found["p99 / transactional-tuned"] = ours / found["transactional-tuned, p99 ms"]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--events", type=int, default=100_000, help="In the backlog.")
    parser.add_argument("--seconds", type=float, default=20, help="Of each latency run.")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--brokers", help="Use this Kafka, and leave topics behind on it.")
    given = parser.parse_args()
    warm_up()
    with scratch(given.brokers) as (directory, brokers, _):
        runs = [asyncio.run(measure(brokers, directory, given, n)) for n in range(given.runs)]
    report(runs)


if __name__ == "__main__":
    main()
