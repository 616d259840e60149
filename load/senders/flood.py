"""A sender, in a process of its own, that sends faster than a worker decides."""

import asyncio
import multiprocessing
import time
from contextlib import contextmanager
from itertools import count

from tallyard.formats.events import event_from
from tallyard.formats.wire import encode
from tallyard.kafka.connection import FROM
from tallyard.kafka.producers import start_producer
from tallyard.simulation.synthetic import ppu_claim

FLOOD_RATE = 30_000


def flood(kafka, home):
    """Claims and their releases, which make the shortest rounds there are."""

    async def run():
        producer, began = await start_producer(kafka), time.monotonic()
        claims = [ppu_claim(f"flood-{number}", 1, "team-0") for number in range(500)]
        events = [one for c in claims for one in (c, {"type": "release", "claim": c["claim"]})]
        values = [encode(event_from(event)) for event in events]
        for step in count(1):
            batch = producer.create_batch()
            for value in values:
                batch.append(key=None, value=value, timestamp=None)
            await (await producer.send_batch(batch, kafka.topic(FROM + "flood"), partition=home))
            await asyncio.sleep(began + step * len(values) / FLOOD_RATE - time.monotonic())

    asyncio.run(run())


@contextmanager
def flooding(kafka, home):
    process = multiprocessing.get_context("spawn").Process(target=flood, args=(kafka, home))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
