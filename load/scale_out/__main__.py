"""Two workers on two pools, beside what two cores give; and the cost of 1,000 idle pools.

python -m load.scale_out [--nodes 1000] [--events 60000] [--idle-pools 1000] [--runs 3]
"""

import asyncio
import multiprocessing
import time
from contextlib import ExitStack

import psutil

from load.common.cpu import cpu_seconds
from load.common.kafka import parser_for, work_off, workload
from load.results import at_least, at_most, report
from rigs.kafka import prepared, scratch, send_all, until_decided
from rigs.waiting import wait_for
from rigs.worker import default_worker
from tallyard.agents.memory import tune_collector
from tallyard.agents.term import SLICE_EVENTS
from tallyard.engine import Engine
from tallyard.kafka.topics import DEFAULT_PARTITIONS, partition_of
from tallyard.placement import warm_up

IDLE_SECONDS = 3
TARGETS = {
    "share of what the cores allow": at_least(0.8),
    "what the idle pools add, % of a core": at_most(1),
}


def _decide(load, start):
    engine = Engine(load.pool)
    engine.round(0, load.fill)
    start.wait()
    for at in range(0, len(load.churn), SLICE_EVENTS):
        engine.round(at, load.churn[at : at + SLICE_EVENTS])
    start.wait()


def engines_seconds(loads):
    """Bare engines, each in a process of its own: the most that the cores can give."""
    context = multiprocessing.get_context("fork")
    start = context.Barrier(len(loads) + 1, timeout=600)
    processes = [context.Process(target=_decide, args=(load, start)) for load in loads]
    for process in processes:
        process.start()
    start.wait()
    began = time.perf_counter()
    start.wait()
    seconds = time.perf_counter() - began
    for process in processes:
        process.join()
    return seconds


async def workers_cost(brokers, directory, loads, count):
    kafka = await prepared(brokers, [event for load in loads for event in load.fill], len(loads))
    with ExitStack() as stack:
        workers = [
            stack.enter_context(default_worker(kafka, directory, len(loads))) for _ in range(count)
        ]
        share = len(loads) // count
        wait_for(lambda: all(worker.metric("partitions_ready") == share for worker in workers))
        return await work_off(kafka, workers, loads)


def two_workers(brokers, directory, loads):
    one, two = (asyncio.run(workers_cost(brokers, directory, loads, count)) for count in (1, 2))
    allowed = 2 * engines_seconds(loads[:1]) / engines_seconds(loads)
    events = sum(len(load.churn) for load in loads)
    return {
        "one worker on two pools, events/s": events / one.seconds,
        "two workers on two pools, events/s": events / two.seconds,
        "two workers / one": one.seconds / two.seconds,
        "two bare engines / one": allowed,
        "share of what the cores allow": one.seconds / two.seconds / allowed,
        "processor time: two workers / one": two.cpu_seconds / one.cpu_seconds,
    }


async def _at_rest(kafka, worker):
    """The share of a core, and the memory."""
    await until_decided(kafka)
    before = cpu_seconds([worker.process])
    await asyncio.sleep(IDLE_SECONDS)
    used = (cpu_seconds([worker.process]) - before) / IDLE_SECONDS
    return used, psutil.Process(worker.process.pid).memory_info().rss


async def idle_pools(brokers, directory, load, count):
    """Each idle pool has a node and the claims that fill it."""
    half = len(load.churn) // 2
    kafka = await prepared(brokers, load.fill, DEFAULT_PARTITIONS)
    idle = [event for n in range(count) for event in workload(1, 0, n, f"idle-{n}").fill]
    with default_worker(kafka, directory, DEFAULT_PARTITIONS) as worker:
        alone = await work_off(kafka, [worker], [load._replace(churn=load.churn[:half])])
        used_before, memory_before = await _at_rest(kafka, worker)
        await send_all(kafka, idle)
        used, memory = await _at_rest(kafka, worker)
        beside = await work_off(kafka, [worker], [load._replace(churn=load.churn[half:])])
    return {
        "worker at rest, % of a core": 100 * used_before,
        "what the idle pools add, % of a core": 100 * (used - used_before),
        "memory of an idle pool, KiB": (memory - memory_before) / count / 1024,
        "a busy pool's processor time: with them / without": beside.cpu_seconds / alone.cpu_seconds,
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="Of each busy pool.")
    parser.add_argument("--events", type=int, default=60_000, help="In each one's backlog.")
    parser.add_argument("--idle-pools", type=int, default=1000)
    given = parser.parse_args()
    warm_up()
    tune_collector()
    pools = {partition_of(name, 2): name for name in "abcdef"}.values()
    loads = [workload(given.nodes, given.events, seed, pool) for seed, pool in enumerate(pools)]
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        runs = [
            two_workers(brokers, directory, loads)
            | asyncio.run(idle_pools(brokers, directory, loads[0], given.idle_pools))
            for _ in range(given.runs)
        ]
    report(runs, TARGETS)


if __name__ == "__main__":
    main()
