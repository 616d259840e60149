"""Starts and drops aiokafka producers."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import InvalidProducerIdMapping, KafkaError

from tallyard.cancelling import uninterrupted
from tallyard.kafka.connection import Connection
from tallyard.kafka.network.transport import with_failover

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
        await kafka.start(with_failover(producer))
    except BaseException:
        await drop_producer(producer)
        raise
    return producer


async def drop_producer(producer: Any) -> None:
    """Closes without flushing: `producer.stop()` waits for ever for a broker that is away."""
    producer._closed = True
    await uninterrupted(_drop(producer))


async def _drop(producer: Any) -> None:
    sender = producer._sender.sender_task
    while sender is not None and not sender.done():
        sender.cancel()  # Once cancelled, it waits for its requests; each further cancel ends one.
        await asyncio.wait([sender], timeout=0.01)
    # Nobody awaits these any more, and asyncio would log each one's error.
    batches = [one for queue in producer._message_accumulator._batches.values() for one in queue]
    futures = [future for batch in batches for future in (batch.future, batch._drain_waiter)]
    for future in filter(None, [*futures, producer._txn_manager._transaction_waiter]):
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
    with suppress(KafkaError):
        await producer.client.close()


def transactional_id(kafka: Connection, partition: int) -> str:
    """The same for every owner of the partition, so that each fences the one before."""
    return f"{kafka.prefix}.partition-{partition}"


def has_expired(producer: Any) -> bool:
    """Whether it failed because Kafka forgot its transactional id, as it does an idle one's."""
    task = producer._sender.sender_task
    error = task.exception() if task and task.done() and not task.cancelled() else None
    return error is not None and isinstance(error.__cause__, InvalidProducerIdMapping)
