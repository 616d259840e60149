"""What the runs through Kafka share: a broker, and a way to see a worker catch up."""

import asyncio
import tempfile
from contextlib import aclosing, contextmanager
from pathlib import Path
from statistics import median

from tallyard.formats.journal_topic import unpack
from tallyard.kafka.local_broker import LocalBroker
from tallyard.kafka.reader import open_topic, spans
from tallyard.model.events import INPUT_TOPICS


@contextmanager
def scratch(brokers=None):
    """Yields a directory, and a broker's address and (unless `brokers` is given) the broker."""
    with tempfile.TemporaryDirectory(prefix="tallyard-load-") as name:
        if brokers:
            yield Path(name), brokers, None
            return
        with LocalBroker(Path(name, "kafka")) as broker:
            yield Path(name), broker.address, broker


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
