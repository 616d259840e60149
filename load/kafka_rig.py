"""What the runs through Kafka share: a broker, a workload, and a way to see a worker catch up."""

import asyncio
import random
import tempfile
from contextlib import aclosing, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from tallyard.formats.journal_topic import unpack
from tallyard.kafka.local_broker import LocalBroker
from tallyard.kafka.reader import open_topic, spans
from tallyard.model.events import INPUT_TOPICS

PPU = "alibabacloud.com/ppu"
_LINKS = [
    [
        0 if a == b else 100 if a // 4 == b // 4 else 50 if a // 8 == b // 8 else 10
        for b in range(16)
    ]
    for a in range(16)
]


@contextmanager
def scratch(brokers=None):
    """Yields a directory, and a broker's address and (unless `brokers` is given) the broker."""
    with tempfile.TemporaryDirectory(prefix="tallyard-load-") as name:
        if brokers:
            yield Path(name), brokers, None
            return
        with LocalBroker(Path(name, "kafka")) as broker:
            yield Path(name), broker.address, broker


def ppu_node(number, pool="default"):
    return {
        "type": "node_up",
        "pool": pool,
        "node": f"node-{number}",
        "resources": {PPU: 16, "cpu": 192, "memory": "2048Gi"},
        "topology": {PPU: {"links": _LINKS}},
    }


def ppu_claim(name, devices, role="*", pool="default"):
    resources = {PPU: devices, "cpu": 8 * devices or 2, "memory": f"{96 * devices or 8}Gi"}
    return {"type": "claim", "pool": pool, "claim": name, "resources": resources, "role": role}


class Churn:
    """Claims of 1 to 16 PPUs in 20 roles, and releases at random that keep the load at 90%."""

    def __init__(self, nodes, seed=0, pool="default"):
        self.nodes, self.pool = nodes, pool
        self.random = random.Random(seed)
        self._names = (f"claim-{number}" for number in count())
        self._live, self._room = [], 0.9 * 16 * nodes

    def fill(self):
        events = [ppu_node(number, self.pool) for number in range(self.nodes)]
        while self._room > 0:
            events.append(self.next())
        return events

    def next(self):
        if self._room <= 0:
            at = self.random.randrange(len(self._live))
            self._live[at], self._live[-1] = self._live[-1], self._live[at]
            name, devices = self._live.pop()
            self._room += devices
            return {"type": "release", "pool": self.pool, "claim": name}
        [devices] = self.random.choices((1, 2, 4, 8, 16), (40, 25, 18, 12, 5))
        name, role = next(self._names), f"team-{self.random.randrange(20)}"
        self._live.append((name, devices))
        self._room -= devices
        return ppu_claim(name, devices, role, self.pool)


async def send_all(client, events):
    for start in range(0, len(events), 5000):
        await client.send(*events[start : start + 5000])


async def is_decided(kafka):
    """Whether each partition's last checkpoint is at the end of its input."""
    async with open_topic(kafka, "journal") as journal:
        for partition in range(journal.partitions):
            async with aclosing(journal.backwards(partition)) as newest_first:
                last = await anext(newest_first, None)
            inputs = await spans(kafka, INPUT_TOPICS, partition)
            if not last or unpack(last.value).offsets != {k: s.stop for k, s in inputs.items()}:
                return False
    return True


async def until_decided(kafka, seconds=900):
    async with asyncio.timeout(seconds):
        while not await is_decided(kafka):
            await asyncio.sleep(0.5)


def report(runs):
    """Each run is a map of figures."""
    for name in runs[0]:
        figures = [run[name] for run in runs]
        places = 0 if median(figures) >= 1000 else 2
        low, middle, high = (f"{f(figures):,.{places}f}" for f in (min, median, max))
        print(f"{name:<52}{middle:>10}   ({low} to {high})")
