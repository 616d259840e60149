"""Baselines. Each copies PREFIX.claims to PREFIX.commands, unread.

python -m load.common.copiers faust|transactional|transactional-tuned BROKERS PREFIX
"""

import asyncio
import logging
import subprocess
import sys
from contextlib import contextmanager

import aiokafka.producer.sender
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


@contextmanager
def running(kind, kafka, directory):
    command = [sys.executable, "-P", __file__, kind, kafka.brokers, kafka.prefix]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            yield process
        finally:
            process.kill()


def plain_faust(brokers, prefix):
    """As Faust's manual would have it: one agent, default settings, no transaction."""
    import faust

    app = faust.App(
        f"{prefix}-copy",
        broker=f"kafka://{brokers}",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
    )
    target = app.topic(f"{prefix}.commands")

    @app.agent(app.topic(f"{prefix}.claims"))
    async def copy(values):
        async for value in values:
            await target.send(value=value)

    faust.Worker(app, loglevel="ERROR", quiet=True).execute_from_commandline()


async def transactional(brokers, prefix, **tuning):
    """The loop of aiokafka's manual: fetch, begin, send, send the offsets, commit."""
    consumer = AIOKafkaConsumer(
        f"{prefix}.claims",
        bootstrap_servers=brokers,
        group_id=prefix,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    )
    producer = AIOKafkaProducer(bootstrap_servers=brokers, transactional_id=prefix, **tuning)
    async with consumer, producer:
        while True:
            if not (fetched := await consumer.getmany(timeout_ms=1000)):
                continue
            async with producer.transaction():
                for place, messages in fetched.items():
                    for message in messages:
                        await producer.send(f"{prefix}.commands", message.value, None, place[1])
                offsets = {place: messages[-1].offset + 1 for place, messages in fetched.items()}
                await producer.send_offsets_to_transaction(offsets, prefix)


if __name__ == "__main__":
    logging.getLogger("aiokafka").setLevel(logging.ERROR)
    kind, *arguments = sys.argv[1:]
    if kind == "faust":
        plain_faust(*arguments)
    elif kind == "transactional":
        asyncio.run(transactional(*arguments))
    else:
        aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.002  # The worker's two back-offs.
        asyncio.run(transactional(*arguments, retry_backoff_ms=20))
