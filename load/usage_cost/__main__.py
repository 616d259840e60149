"""What usage reports cost: each in the engine, by the pool's size, and all in a real worker.

    python -m load.usage_cost [--nodes 5000] [--claims 4] [--seconds 45]

Every node is full of throttleable claims whose use wanders, under the `usage` estimator, and has a
scavenged claim. Reports are spread evenly over each interval of 15 s.
"""

import asyncio
import random
import time

from load.common.cpu import cpu_seconds
from load.common.kafka import parser_for
from rigs.kafka import prepared, scratch, send_all, until_decided
from rigs.worker import default_worker
from tallyard.engine import Engine
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.model.events import Adopt, Claim, NodeUp, SetPool, Usage
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.resources import Measures, Resources

INTERVAL_MS = 15_000
CORES, BYTES = 16_000, 2**36 * 1000
"""Of each claim, in thousandths."""
SIZES = (50, 500, 5000, 20_000)
TIMED, ROUND = 3000, 50
SENDS_A_SECOND = 100
TARGET = 0.1


class Fleet:
    def __init__(self, nodes, claims):
        self.nodes, self._claims, self._sent = nodes, claims, 0
        self._random = random.Random(1)

    def setting_up(self):
        yield SetPool(oversubscription=Oversubscription(estimator="usage", horizon_ms=60_000))
        share = Resources.of({"cpu": CORES, "memory": BYTES})
        whole = Resources.of({"cpu": CORES * self._claims, "memory": BYTES * self._claims})
        yield from (NodeUp(node=f"node-{n}", resources=whole) for n in range(self.nodes))
        for number in range(self.nodes):
            *owners, scavenger = self._names(number)
            where, core = Adopt(node=f"node-{number}"), Resources.of({"cpu": 1000})
            for name in owners:
                yield Claim(claim=name, resources=share, throttleable=True, adopt=where)
            yield Claim(claim=scavenger, resources=core, tier="scavenged", adopt=where)

    @property
    def time(self):
        return self._sent * INTERVAL_MS // self.nodes

    def report(self, stamp):
        number, self._sent = self._sent % self.nodes, self._sent + 1
        *owners, scavenger = self._names(number)
        claims = {name: self._use(0.2, 0.4) for name in owners} | {scavenger: self._use(0, 0.06)}
        return Usage(node=f"node-{number}", time=stamp, claims=claims, system=self._use(0, 0.05))

    def _names(self, number):
        return [f"claim-{number}-{n}" for n in range(self._claims + 1)]

    def _use(self, low, high):
        part = self._random.uniform(low, high)
        return Measures.of({"cpu": int(CORES * part), "memory": int(BYTES * part) // 1000 * 1000})


def engine_costs(claims, runs):
    """Microseconds of CPU time a report, at best. The sizes take turns."""
    pools = [(Fleet(size, claims), Engine("default")) for size in SIZES]
    for fleet, engine in pools:
        engine.round(0, list(fleet.setting_up()))
        _decide(fleet, engine, max(fleet.nodes, TIMED))
    costs = [[_decide(fleet, engine, TIMED) for fleet, engine in pools] for _ in range(runs)]
    return [min(each) for each in zip(*costs, strict=True)]


def _decide(fleet, engine, count):
    rounds = [[fleet.report(fleet.time) for _ in range(ROUND)] for _ in range(count // ROUND)]
    began = time.process_time()
    for reports in rounds:
        engine.round(reports[-1].time, reports)
        engine.next_due()
    return (time.process_time() - began) / count * 1e6


async def worker_cost(brokers, directory, fleet, seconds):
    kafka = await prepared(brokers, list(fleet.setting_up()))
    with default_worker(kafka, directory) as worker:
        worker.wait_ready()
        now = time.time_ns() // 1_000_000
        await send_all(kafka, [fleet.report(now) for _ in range(fleet.nodes)])
        await until_decided(kafka)
        async with open_topic(kafka, "journal") as journal:
            starts, cpu = await journal.ends(), cpu_seconds([worker.process])
            count = await _trickle(kafka, fleet, seconds)
            await until_decided(kafka)
            cpu = cpu_seconds([worker.process]) - cpu
            batches = journal.batches(starts, await journal.ends())
            size = sum([len(m.key or b"") + len(m.value) async for each in batches for m in each])
    a_second = fleet.nodes * 1000 / INTERVAL_MS
    return cpu / count * a_second, size / count, size / count * a_second * 86_400


async def _trickle(kafka, fleet, seconds):
    sender, began, count = Sender(kafka), time.monotonic(), 0
    while (passed := time.monotonic() - began) < seconds:
        due = int(passed * 1000 * fleet.nodes / INTERVAL_MS) - count
        now = time.time_ns() // 1_000_000
        if reports := [sender.prepare(fleet.report(now)) for _ in range(due)]:
            await sender.send(reports)
        count += due
        await asyncio.sleep(-time.monotonic() % (1 / SENDS_A_SECOND))
    await sender.close()
    return count


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--claims", type=int, default=4, help="Owners on each node.")
    parser.add_argument("--seconds", type=int, default=45, help="Of the worker's run; 0 skips it.")
    given = parser.parse_args()
    if given.runs:
        costs = engine_costs(given.claims, given.runs)
        for size, cost in zip(SIZES, costs, strict=True):
            print(f"engine, {size:>6,} nodes: {cost:4.0f} µs a report ({cost / costs[0]:.2f} x)")
    if given.seconds:
        fleet = Fleet(given.nodes, given.claims)
        with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
            cores, each, daily = asyncio.run(worker_cost(brokers, directory, fleet, given.seconds))
        verdict = "met" if cores < TARGET else "MISSED"
        print(f"worker, {given.nodes:,} nodes: {cores:.3f} of a core (under {TARGET}: {verdict})")
        print(f"journal: {each:.0f} bytes a report, {daily / 1e9:.1f} GB a day")


if __name__ == "__main__":
    main()
