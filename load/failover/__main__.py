"""How long commands stop when a worker with a large ledger ends, and how fast audit is.

python -m load.failover [--nodes 5000] [--claims 100000] [--history 1] [--runs 3]
"""

import asyncio
import random
import signal
import time
from contextlib import ExitStack
from itertools import count, pairwise
from subprocess import DEVNULL

import psutil

from load.common.kafka import Workload, parser_for, work_off
from load.results import at_most, report
from rigs.checkout import TALLYARD
from rigs.kafka import flags, prepared, scratch
from rigs.waiting import wait_for
from rigs.worker import default_worker
from tallyard.client import Client
from tallyard.formats.events import event_from
from tallyard.simulation.synthetic import ppu_claim, ppu_node

BLOWS = (signal.SIGKILL, signal.SIGTERM)
TARGETS = {
    "silence after SIGKILL, s": at_most(10),
    "silence after SIGTERM, s": at_most(3),
    "audit / live": at_most(1),
}


class Cluster:
    """Two workers with default settings, and one pool. Three claims in five take a PPU."""

    def __init__(self, client, start):
        self.client, self.start = client, start
        self.live, self.random, self.numbers = [], random.Random(0), count()
        self.workers = [start(), start()]

    def claim(self, slot):
        name = f"claim-{next(self.numbers)}"
        self.live[slot : slot + 1] = [name]
        return ppu_claim(name, int(slot % 5 < 3), f"team-{slot % 20}")

    def replace_one(self):
        slot = self.random.randrange(len(self.live))
        return [{"type": "release", "claim": self.live[slot]}, self.claim(slot)]

    async def work_off(self, events):
        backlog = Workload("default", [], [*map(event_from, events)])
        return await work_off(self.client.kafka, self.workers, [backlog])

    async def steady_load(self):
        while True:
            await self.client.send(*self.replace_one())
            await asyncio.sleep(0.02)

    def owner(self):
        for worker in self.workers:
            worker.wait_ready()
        return wait_for(lambda: next((w for w in self.workers if w.metric("partitions_ready")), 0))

    async def silence_after(self, blow):
        """The longest wait between two commands, from before the blow to after the take-over."""
        owner = await asyncio.to_thread(self.owner)
        [heir] = (worker for worker in self.workers if worker is not owner)
        commands, moments = await self.client.commands().open(), []
        loading = asyncio.create_task(self.steady_load())
        taking_over = asyncio.create_task(asyncio.to_thread(self._takes_over, heir, owner))
        async with asyncio.timeout(120):
            async for command in commands:
                moments.append(time.perf_counter())
                if len(moments) == 50:
                    owner.process.send_signal(blow)
                if taking_over.done() and command.time / 1000 > taking_over.result():
                    break
        loading.cancel()
        await commands.close()
        self.workers[self.workers.index(owner)] = self.start()
        return max(later - earlier for earlier, later in pairwise(moments))

    @staticmethod
    def _takes_over(heir, owner):
        owner.process.wait()
        while not heir.metric("partitions_ready") and heir.process.poll() is None:
            time.sleep(0.5)
        return time.time()

    async def fail_overs(self, runs):
        return [
            {f"silence after {blow.name}, s": await self.silence_after(blow) for blow in BLOWS}
            for _ in range(runs)
        ]


async def audit_seconds(kafka):
    began = time.perf_counter()
    audit = await asyncio.create_subprocess_exec(*TALLYARD, "audit", *flags(kafka), stdout=DEVNULL)
    assert await audit.wait() == 0
    return time.perf_counter() - began


async def measure(brokers, directory, given, stack):
    kafka = await prepared(brokers, [event_from(ppu_node(n)) for n in range(given.nodes)])
    async with Client(kafka) as client:
        cluster = Cluster(client, lambda: stack.enter_context(default_worker(kafka, directory)))
        owner = psutil.Process(cluster.owner().process.pid)
        live = await cluster.work_off([*map(cluster.claim, range(given.claims))])
        figures = {"owner's memory, MiB": owner.memory_info().rss / 2**20}
        if given.history == 1:
            audit = await audit_seconds(kafka)
            figures["live run of the claims, s"] = live.seconds
            figures["audit of nodes and claims, with start-up, s"] = audit
            figures["audit / live"] = audit / live.seconds
        once = given.nodes + given.claims
        for _ in range(given.history - 1):
            await cluster.work_off([e for _ in range(once // 2) for e in cluster.replace_one()])
        print(f"After {once * given.history:,} events:")
        report([figures], TARGETS)
        report(await cluster.fail_overs(given.runs), TARGETS)
    if given.log:
        print((directory / "workers.log").read_text())


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--claims", type=int, default=100_000)
    parser.add_argument("--history", type=int, default=1, help="So many times as many events.")
    parser.add_argument("--log", action="store_true", help="Print the workers' log.")
    given = parser.parse_args()
    with (
        scratch(given.brokers, given.broker_nodes) as (directory, brokers, _),
        ExitStack() as stack,
    ):
        asyncio.run(measure(brokers, directory, given, stack))


if __name__ == "__main__":
    main()
