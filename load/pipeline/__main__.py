"""Events a second through a real Kafka, beside the bare engine and a Faust agent that only copies.

python -m load.pipeline [--nodes 1000] [--events 150000] [--runs 3]
"""

import asyncio
import gc
import subprocess
import time

from load.common import copiers
from load.common.cpu import cpu_seconds
from load.common.kafka import (
    Cost,
    parser_for,
    worker_cost,
    workload,
)
from load.results import at_least, report
from rigs.checkout import TALLYARD
from rigs.kafka import prepared, scratch
from tallyard.agents.memory import tune_collector
from tallyard.engine import Engine
from tallyard.formats.json_form import to_json
from tallyard.kafka.journal import records
from tallyard.kafka.reader import open_topic
from tallyard.placement import warm_up

COPIED = 30_000
SIMULATED = 30_000
TARGETS = {"worker / Faust copy": at_least(3), "worker / engine": at_least(0.5)}


async def engine_cost(kafka, load):
    """The bare engine, over the very rounds that the worker made of the churn."""
    journal, engine, filled = [record async for record in records(kafka)], Engine(load.pool), 0
    while filled < len(load.fill):
        record = journal.pop(0)
        filled += len(engine.round(record.time, record.events, record.sources).events)
    gc.freeze()  # The journal that this process holds is no cost of the engine's.
    began, cpu = time.perf_counter(), time.process_time()
    for record in journal:
        engine.round(record.time, record.events, record.sources)
    cost = Cost(time.perf_counter() - began, time.process_time() - cpu)
    gc.unfreeze()
    assert engine.ledger.hash == journal[-1].hash, "the engine decided otherwise than the worker"
    return cost


async def faust_rates(brokers, directory, events):
    """By the clock and by its processor time, from its first copies to its last."""
    kafka, samples = await prepared(brokers, events), []
    with copiers.running("faust", kafka, directory) as process:
        async with open_topic(kafka, "commands") as copies, asyncio.timeout(600):
            while (done := (await copies.ends())[0]) < len(events):
                if done:
                    samples.append((done, time.perf_counter(), cpu_seconds([process])))
                await asyncio.sleep(0.1)
    count, seconds, cpu = (
        last - first for first, last in zip(samples[0], samples[-1], strict=True)
    )
    return count / seconds, count / cpu


def simulate_rate(directory, load):
    """One event a line, so one a round; timed by its answers to the churn."""
    path, churn = directory / "events.jsonl", load.churn[:SIMULATED]
    path.write_bytes(b"\n".join([to_json(load.fill), *map(to_json, churn)]))
    with subprocess.Popen([*TALLYARD, "simulate", path, "--json"], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        began, answers = time.perf_counter(), 0
        while answers < len(churn) and (text := run.stdout.read1(1 << 20)):
            answers += text.count(b"\n")
        seconds = time.perf_counter() - began
    assert answers == len(churn) and run.returncode == 0
    return answers / seconds


async def measure(brokers, directory, load):
    worker, kafka, journal_bytes = await worker_cost(brokers, directory, load)
    engine, count = await engine_cost(kafka, load), len(load.churn)
    copy, copy_by_cpu = await faust_rates(brokers, directory, load.churn[:COPIED])
    return {
        "worker, events/s": count / worker.seconds,
        "engine alone, events/s": count / engine.seconds,
        "simulate, events/s": simulate_rate(directory, load),
        "Faust copy, events/s": copy,
        "worker / Faust copy": count / worker.seconds / copy,
        "worker / engine": engine.seconds / worker.seconds,
        "by processor time: worker / Faust copy": count / worker.cpu_seconds / copy_by_cpu,
        "by processor time: worker / engine": engine.cpu_seconds / worker.cpu_seconds,
        "worker's processor time an event, µs": 1e6 * worker.cpu_seconds / count,
        "journal bytes an event, in full rounds": journal_bytes / count,
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--events", type=int, default=150_000, help="In the backlog.")
    given = parser.parse_args()
    warm_up()
    tune_collector()
    load = workload(given.nodes, given.events)
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        runs = [asyncio.run(measure(brokers, directory, load)) for _ in range(given.runs)]
    report(runs, TARGETS)


if __name__ == "__main__":
    main()
