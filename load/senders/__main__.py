"""What many senders' topics cost, and what one sender's flood costs another.

python -m load.senders [--senders 500] [--partitions 8] [--events 100000] [--seconds 10]
"""

import asyncio
import gc
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from itertools import islice

from load.common.kafka import parser_for, work_off, workload
from load.results import at_least, at_most, report
from load.senders.flood import flooding
from rigs.kafka import prepared, scratch, send_all, until_decided
from rigs.worker import default_worker
from tallyard.kafka.connection import FROM
from tallyard.kafka.open_loop import OpenLoop, Planned
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import ensure_optional_topics, partition_of
from tallyard.model.events import Claim, SetSender, set_sender
from tallyard.percentiles import percentile

ROLES = tuple(f"team-{number}" for number in range(20))
CALM_RATE = 200
TARGETS = {
    "rate with idle senders / with none": at_least(0.75),
    "rate through all senders / with none": at_least(0.75),
    "p99 in a flood / quiet": at_most(3),
}


async def with_senders(brokers, names, partitions):
    kafka = await prepared(brokers, [], partitions)
    for start in range(0, len(names), 100):
        await ensure_optional_topics(kafka, [FROM + name for name in names[start : start + 100]])
    return kafka


async def fill(kafka, load, names):
    senders = [SetSender(pool=load.pool, name=name, roles=ROLES) for name in names]
    await send_all(kafka, senders + load.fill)


async def rate_of(kafka, directory, load, given, names, kind_of=None):
    """Events a second on a backlog, and the worker's processor time an event."""
    await fill(kafka, load, names)
    with default_worker(kafka, directory, given.partitions) as worker:
        worker.wait_ready()
        await asyncio.sleep(3)  # Its fetch sessions begin with every partition.
        cost = await work_off(kafka, [worker], [load], kind_of)
    return len(load.churn) / cost.seconds, 1e6 * cost.cpu_seconds / len(load.churn)


def owned_by_senders(load, names):
    """Each claim comes from one sender, which also releases it."""
    owners = {}
    for event in (*load.fill, *load.churn):
        if isinstance(event, Claim):
            owners[event.claim] = names[len(owners) % len(names)]
    stamped = [event_from_sender(event, owners) for event in load.fill]
    return load._replace(fill=stamped), lambda event: FROM + owners[event.claim]


def event_from_sender(event, owners):
    if isinstance(event, Claim):
        set_sender(event := copy(event), owners[event.claim])
    return event


async def latencies(kafka, directory, given):
    load = workload(given.nodes, CALM_RATE * (2 * given.seconds + 5))
    calm, _ = owned_by_senders(load, ["calm"])
    await fill(kafka, calm, ["calm", "flood"])
    sender, home = Sender(replace(kafka, sender="calm")), partition_of(load.pool, given.partitions)
    plan = (
        Planned(sender.prepare(e), e.claim if isinstance(e, Claim) else None) for e in load.churn
    )

    async def p99(seconds):
        outcome = await loop.run(islice(plan, CALM_RATE * seconds), CALM_RATE)
        return percentile(sorted(outcome.waits_ms), 99)

    with default_worker(kafka, directory, given.partitions) as worker:
        await until_decided(kafka)
        async with (
            open_topic(kafka, "commands", follow=True) as commands,
            aclosing(commands.batches({home: (await commands.ends())[home]})) as answers,
        ):
            loop = OpenLoop(kafka, sender, answers)
            gc.disable()  # The generator's own pauses are not what is measured.
            await p99(1)
            quiet = await p99(given.seconds)
            with flooding(kafka, home):
                await p99(4)
                before = worker.metric("events_total")
                flooded = await p99(given.seconds)
                rate = (worker.metric("events_total") - before) / given.seconds - CALM_RATE
                backlog = worker.metric(f'input_lag_offsets{{partition="{home}"}}')
            gc.enable()
    await sender.close()
    assert backlog > 1000, "the worker kept up, so that was no flood"
    return {
        "p99 when quiet, ms": quiet,
        "p99 in a flood, ms": flooded,
        "p99 in a flood / quiet": flooded / quiet,
        "the flood's events decided, a second": rate,
    }


async def measure(plain, shared, directory, given, names, run):
    """Each figure has a new pool, on topics with no senders or with all."""
    load, other = (workload(given.nodes, given.events, pool=f"{x}{run}") for x in "ab")
    spread, kind_of = owned_by_senders(other, names)
    none, none_cpu = await rate_of(plain, directory, load, given, [])
    idle, idle_cpu = await rate_of(shared, directory, load, given, names)
    # The backlog is sent a topic at a time, and that order makes shorter rounds.
    alike = other._replace(churn=sorted(other.churn, key=kind_of))
    spread = spread._replace(churn=alike.churn)
    trusted, trusted_cpu = await rate_of(plain, directory, alike, given, [])
    busy, busy_cpu = await rate_of(shared, directory, spread, given, names, kind_of)
    return {
        "no senders, events/s": none,
        "rate with idle senders / with none": idle / none,
        "rate through all senders / with none": busy / trusted,
        "by processor time: with idle senders / with none": none_cpu / idle_cpu,
        "by processor time: through all senders / with none": trusted_cpu / busy_cpu,
        **await latencies(
            await with_senders(plain.brokers, ["calm", "flood"], given.partitions), directory, given
        ),
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--senders", type=int, default=500)
    parser.add_argument("--partitions", type=int, default=8, help="Of every topic.")
    parser.add_argument("--events", type=int, default=100_000, help="In the backlog.")
    parser.add_argument("--seconds", type=int, default=10, help="Of each latency.")
    given = parser.parse_args()
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        names = [f"s{number}" for number in range(given.senders)]
        topics = [asyncio.run(with_senders(brokers, x, given.partitions)) for x in ([], names)]
        runs = [
            asyncio.run(measure(*topics, directory, given, names, n)) for n in range(given.runs)
        ]
    report(runs, TARGETS)


if __name__ == "__main__":
    main()
