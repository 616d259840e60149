"""How long commands stop when a worker with a large ledger ends, and how fast audit is.

python -m load.failover [--nodes 5000] [--claims 100000] [--history 10] [--runs 3]
"""

import argparse
import asyncio
import random
import signal
import time
from itertools import count, pairwise
from subprocess import DEVNULL

from load.kafka_rig import report, scratch, send_all, until_decided
from tallyard.client import Client
from tallyard.kafka.topics import ensure_topics
from tallyard.simulation.synthetic import ppu_claim, ppu_node
from tests.support.kafka import Worker, flags, new_connection, wait_for
from tests.support.needs import TALLYARD

TARGETS = {signal.SIGKILL: 10, signal.SIGTERM: 3}


class Cluster:
    """Two workers with default settings, and one pool. Three claims in five take a PPU."""

    def __init__(self, client, directory):
        self.client, self.directory = client, directory
        self.live, self.random, self.numbers = [], random.Random(0), count()
        self.workers = [self.start(), self.start()]

    def start(self):
        log = self.directory / "workers.log"
        return Worker(self.client.kafka, log, "--session-timeout-ms=6000", partitions=1)

    def claim(self, slot):
        name = f"claim-{next(self.numbers)}"
        self.live[slot : slot + 1] = [name]
        return ppu_claim(name, int(slot % 5 < 3), f"team-{slot % 20}")

    def replace_one(self):
        slot = self.random.randrange(len(self.live))
        return [{"type": "release", "claim": self.live[slot]}, self.claim(slot)]

    async def work_off(self, events):
        """Returns the seconds that the live run took."""
        began = time.perf_counter()
        await send_all(self.client, events)
        await until_decided(self.client.kafka)
        return time.perf_counter() - began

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
        commands, moments = await self.client.commands().open(), []
        loading = asyncio.create_task(self.steady_load())
        async with asyncio.timeout(120):
            ended = None
            async for command in commands:
                moments.append(time.perf_counter())
                if len(moments) == 100:
                    owner.process.send_signal(blow)
                ended = ended or (owner.process.poll() is not None and time.time())
                if ended and command.time / 1000 > ended + 1:
                    break
        loading.cancel()
        await commands.close()
        self.workers[self.workers.index(owner)] = self.start()
        return max(later - earlier for earlier, later in pairwise(moments))

    async def fail_overs(self, runs):
        return [
            {
                f"silence after {blow.name}, s (target {target})": await self.silence_after(blow)
                for blow, target in TARGETS.items()
            }
            for _ in range(runs)
        ]


async def audit_seconds(kafka):
    began = time.perf_counter()
    audit = await asyncio.create_subprocess_exec(*TALLYARD, "audit", *flags(kafka), stdout=DEVNULL)
    assert await audit.wait() == 0
    return time.perf_counter() - began


async def measure(kafka, directory, given):
    await ensure_topics(kafka, partitions=1)
    async with Client(kafka) as client:
        cluster = Cluster(client, directory)
        try:
            cluster.owner()
            events = [*map(ppu_node, range(given.nodes)), *map(cluster.claim, range(given.claims))]
            live = await cluster.work_off(events)
            audit = await audit_seconds(kafka)
            print(f"After {len(events):,} events:")
            report(
                [{"live run, s": live, "audit, s": audit, "audit / live (target 1)": audit / live}]
            )
            report(await cluster.fail_overs(given.runs))
            for _ in range(given.history - 1):
                more = [event for _ in range(len(events) // 2) for event in cluster.replace_one()]
                await cluster.work_off(more)
            if given.history > 1:
                print(f"After {given.history} times as many:")
                report(await cluster.fail_overs(given.runs))
        finally:
            for worker in cluster.workers:
                worker.kill()
    if given.log:
        print((directory / "workers.log").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--claims", type=int, default=100_000)
    parser.add_argument("--history", type=int, default=10, help="Repeat with so many times more.")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--log", action="store_true", help="Print the workers' log.")
    parser.add_argument("--brokers", help="Use this Kafka, and leave topics behind on it.")
    given = parser.parse_args()
    with scratch(given.brokers) as (directory, brokers, _):
        asyncio.run(measure(new_connection(brokers), directory, given))


if __name__ == "__main__":
    main()
