"""The one place that writes to Kafka for a partition, and the order in which it commits."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import aiokafka.producer.sender
from aiokafka.structs import TopicPartition

from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, pack
from tallyard.kafka.connection import AccessDenied, Connection, KafkaUnavailable
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.reader import Message
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand

COMMIT_SECONDS = 45
"""Under the 60 s after which the broker aborts a transaction."""

# The broker is still closing one transaction when the next begins, and says to try again.
# It needs a millisecond or two; aiokafka's own 20 ms would be most of a command's latency.
aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.002

Headers = Sequence[tuple[str, bytes]]
Place = tuple[str, int]
"""A kind of topic, and a partition."""


class Decided(NamedTuple):
    """A round, as the metrics see it."""

    ledger: Ledger
    messages: Sequence[Message | None]
    commands: Sequence[AnyCommand]
    seconds: float


class Outbox:
    """What has been decided and not yet committed. It commits whole, or not at all."""

    def __init__(self) -> None:
        self.messages: dict[Place, list[tuple[bytes | None, bytes, Headers]]] = defaultdict(list)
        self.size = 0
        self.rounds = self.events = self.forwarded = 0
        self.commands: Counter[type] = Counter()
        self.decided: list[Decided] = []

    def add(
        self, place: Place, key: bytes | None, values: Sequence[bytes], headers: Headers = ()
    ) -> None:
        if values:
            self.messages[place] += [(key, value, headers) for value in values]
            self.size += sum(map(len, values))


def transactional_id(kafka: Connection, partition: int) -> str:
    """The same for every owner of the partition, so that each fences the one before."""
    return f"{kafka.prefix}.partition-{partition}"


class Transactions:
    """After any error the outcome is unknown: drop this and the ledgers, and recover."""

    def __init__(self, kafka: Connection, partition: int) -> None:
        self._kafka, self._partition = kafka, partition
        self._producer: Any = None

    async def __aenter__(self) -> Self:
        with _in_doubt(self._kafka):
            name = transactional_id(self._kafka, self._partition)
            self._producer = await start_producer(self._kafka, name)
        return self

    async def __aexit__(self, *_: object) -> None:
        await drop_producer(self._producer)

    async def commit(
        self, outbox: Outbox, checkpoint: Checkpoint, tell_group: bool = False
    ) -> Mapping[Place, range]:
        """Returns the offsets written. The group's offsets serve lag monitors only."""
        outbox.add(("journal", self._partition), None, [pack(checkpoint)])
        with _in_doubt(self._kafka):
            async with asyncio.timeout(COMMIT_SECONDS):
                await self._producer.begin_transaction()
                # aiokafka commits even after a send has failed, so every one is awaited first.
                written = await asyncio.gather(*map(self._send, outbox.messages.items()))
                if tell_group:
                    offsets = {
                        TopicPartition(self._kafka.topic(kind), self._partition): offset
                        for kind, offset in checkpoint.offsets.items()
                    }
                    await self._producer.send_offsets_to_transaction(offsets, self._kafka.group)
                await self._finish()
        return dict(zip(outbox.messages, written, strict=True))

    async def _finish(self) -> None:
        await self._producer.commit_transaction()

    async def _send(self, item: tuple[Place, list[tuple[bytes | None, bytes, Headers]]]) -> range:
        (kind, partition), messages = item
        offsets: list[int] = []
        for batch in self._batches(messages):
            count, topic = batch.record_count(), self._kafka.topic(kind)
            stored = await (await self._producer.send_batch(batch, topic, partition=partition))
            offsets += stored.offset, stored.offset + count
        if min(offsets) < 0:
            raise KafkaUnavailable(f"Kafka did not say where it stored a batch of {topic}")
        return range(offsets[0], offsets[-1])

    def _batches(self, messages: list[tuple[bytes | None, bytes, Headers]]) -> Iterator[Any]:
        batch = self._producer.create_batch()
        for key, value, headers in messages:
            fields = {"timestamp": None, "key": key, "value": value, "headers": list(headers)}
            if batch.append(**fields) is None:
                yield batch
                batch = self._producer.create_batch()
                batch.append(**fields)  # A batch takes its first message whatever the size.
        yield batch


@contextmanager
def _in_doubt(kafka: Connection) -> Iterator[None]:
    """Being fenced shows as one of several errors, an AssertionError among them."""
    try:
        with kafka.explained():
            yield
    except (AccessDenied, KafkaUnavailable):
        raise
    except (TallyardError, AssertionError, OSError) as error:
        raise KafkaUnavailable(str(error) or repr(error)) from error
