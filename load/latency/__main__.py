"""From a claim to its committed answer at a fifth of peak load, beside a transactional copy.

python -m load.latency [--nodes 1000] [--seconds 10] [--rate EVENTS_A_SECOND] [--runs 3]
"""

import asyncio
import gc
from contextlib import aclosing
from math import inf

from load.common import copiers
from load.common.kafka import parser_for, stored_bytes, worker_cost, workload
from load.results import at_most, report
from rigs.kafka import prepared, scratch
from rigs.worker import default_worker
from tallyard.kafka.open_loop import OpenLoop, Planned
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.model.events import Claim
from tallyard.percentiles import percentile

PROGRAMS = ("worker", "transactional", "transactional-tuned")
WARM_SECONDS = 1


async def waits_of(program, brokers, directory, load, rate):
    """In milliseconds, sorted; and the journal's growth for each event of the churn."""
    kafka = await prepared(brokers, [])
    sender, warm = Sender(kafka), WARM_SECONDS * rate
    fill, churn = (
        [Planned(sender.prepare(e), e.claim if isinstance(e, Claim) else None) for e in events]
        for events in (load.fill, load.churn)
    )
    with (
        default_worker(kafka, directory)
        if program == "worker"
        else copiers.running(program, kafka, directory)
    ):
        async with (
            open_topic(kafka, "commands", follow=True) as commands,
            aclosing(commands.batches({0: 0})) as answers,
        ):
            loop = OpenLoop(kafka, sender, answers)
            await loop.run(fill, inf)
            await loop.run(churn[:warm], rate)
            before = await stored_bytes(kafka, "journal")
            gc.disable()  # The generator's own pauses are not what is measured.
            outcome = await loop.run(churn[warm:], rate)
            gc.enable()
    await sender.close()
    grown = await stored_bytes(kafka, "journal") - before
    return sorted(outcome.waits_ms), grown / outcome.events


async def measure(brokers, directory, load, rate):
    found = {}
    for program in PROGRAMS:
        waits, journal_bytes = await waits_of(program, brokers, directory, load, rate)
        found[f"{program}, median ms"] = percentile(waits, 50)
        found[f"{program}, p99 ms"] = percentile(waits, 99)
        if program == "worker":
            found["worker, journal bytes an event"] = journal_bytes
    ours = found["worker, p99 ms"]
    found["p99: worker / transactional"] = ours / found["transactional, p99 ms"]
    found["p99: worker / transactional-tuned"] = ours / found["transactional-tuned, p99 ms"]
    return found


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=10, help="Of each program's run.")
    parser.add_argument("--rate", type=int, help="Without it, a fifth of the peak, measured first.")
    given = parser.parse_args()
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        if not (rate := given.rate):
            backlog = workload(given.nodes, 100_000)
            cost, _, _ = asyncio.run(worker_cost(brokers, directory, backlog))
            rate = int(len(backlog.churn) / cost.seconds / 5)
        print(f"At {rate:,} events a second:", flush=True)
        load = workload(given.nodes, rate * (WARM_SECONDS + given.seconds))
        runs = [asyncio.run(measure(brokers, directory, load, rate)) for _ in range(given.runs)]
    report(runs, {"p99: worker / transactional": at_most(2)})


if __name__ == "__main__":
    main()
