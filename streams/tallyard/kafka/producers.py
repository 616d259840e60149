"""Starts and drops aiokafka producers."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from tallyard.kafka.connection import Connection

BATCH_BYTES = 900_000
_REQUEST_BYTES = 4 << 20


async def start_producer(kafka: Connection, transactional_id: str | None = None) -> Any:
    """With a `transactional_id`, this fences the earlier producer that had it."""
    producer = AIOKafkaProducer(
        **kafka.client_settings(),
        enable_idempotence=True,
        transactional_id=transactional_id,
        # A send that overtakes the end of the last transaction is told to try again.
        retry_backoff_ms=20 if transactional_id else 100,
        max_batch_size=BATCH_BYTES,
        max_request_size=_REQUEST_BYTES,
    )
    try:
        await kafka.start(producer)
    except BaseException:
        await drop_producer(producer)
        raise
    return producer


async def drop_producer(producer: Any) -> None:
    """Closes without flushing: `producer.stop()` waits for ever for a broker that is away."""
    producer._closed = True
    sender = producer._sender.sender_task
    while sender is not None and not sender.done():
        sender.cancel()  # Once cancelled, it waits for its requests; each further cancel ends one.
        await asyncio.wait([sender], timeout=0.01)
    with suppress(KafkaError):
        await producer.client.close()
