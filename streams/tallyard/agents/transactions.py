"""The one place that writes to Kafka for a partition, and the order in which it commits."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from typing import Any, NamedTuple, Self

import aiokafka.producer.sender
from aiokafka.structs import TopicPartition

from tallyard.formats.journal_topic import CHUNK_BYTES, Checkpoint, Held, pack
from tallyard.kafka.connection import AccessDenied, Connection, KafkaUnavailable
from tallyard.kafka.producers import drop_producer, has_expired, start_producer, transactional_id
from tallyard.kafka.reader import Message, open_topic
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand

COMMIT_SECONDS = 45
"""Under the 60 s after which the broker aborts a transaction."""

# The broker is still closing one transaction when the next begins, and says to try again.
# It needs a millisecond or two; aiokafka's own 20 ms would be most of a command's latency.
aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.002

Headers = Sequence[tuple[str, bytes]]
Outgoing = tuple[bytes | None, bytes, Headers]
"""A key, a value and headers."""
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
        self.messages: dict[Place, list[Outgoing]] = defaultdict(list)
        self.size = 0
        self.rounds = self.events = self.forwarded = self.keys_ignored = 0
        self.held: list[Held] = []
        self.commands: Counter[type] = Counter()
        self.decided: list[Decided] = []

    def __bool__(self) -> bool:
        return bool(self.messages or self.held)

    def add(
        self, place: Place, key: bytes | None, values: Sequence[bytes], headers: Headers = ()
    ) -> None:
        if values:
            self.messages[place] += [(key, value, headers) for value in values]
            self.size += sum(map(len, values))


class Transactions:
    """After any error the outcome is unknown: drop this and the ledgers, and recover."""

    def __init__(self, kafka: Connection, partition: int) -> None:
        self._kafka, self._partition = kafka, partition
        self._producer: Any = None
        self._journal_end: int | None = None
        self.may_renew = True
        """Renewing fences any other owner, so one that is leaving must not."""

    async def __aenter__(self) -> Self:
        with _in_doubt(self._kafka):
            name = transactional_id(self._kafka, self._partition)
            self._producer = await start_producer(self._kafka, name)
        return self

    async def __aexit__(self, *_: object) -> None:
        await drop_producer(self._producer)

    async def mark(self, partitions: int) -> range:
        """Commits a checkpoint that says nothing. The journal is whole up to there."""
        place = "journal", self._partition
        return (await self._commit({place: [(None, pack(Checkpoint(partitions, {})), ())]}))[place]

    async def commit(
        self, outbox: Outbox, checkpoint: Checkpoint, for_group: Mapping[str, int]
    ) -> Mapping[Place, range]:
        """Returns the offsets written. The group's offsets, by kind, serve lag monitors only."""
        outbox.add(("journal", self._partition), None, _messages_of(checkpoint))
        try:
            return await self._commit(outbox.messages, for_group)
        except KafkaUnavailable:
            if not (self.may_renew and has_expired(self._producer)):
                raise
        await self._renew(checkpoint.partitions)
        return await self._commit(outbox.messages, for_group)

    async def _renew(self, partitions: int) -> None:
        """The ledgers still hold if nobody, this producer included, has committed since."""
        kafka, number, end = self._kafka, self._partition, self._journal_end or 0
        await self.__aexit__()
        await self.__aenter__()
        marker = await self.mark(partitions)
        async with (
            open_topic(kafka, "journal", partitions=partitions) as journal,
            aclosing(journal.batches({number: end}, {number: marker.start})) as since,
        ):
            if await anext(since, None):
                raise KafkaUnavailable("the journal grew while the transactional id had expired")

    async def _commit(
        self, messages: Mapping[Place, list[Outgoing]], for_group: Mapping[str, int] = {}
    ) -> Mapping[Place, range]:
        with _in_doubt(self._kafka):
            async with asyncio.timeout(COMMIT_SECONDS):
                await self._producer.begin_transaction()
                # aiokafka commits even after a send has failed, so every one is awaited first.
                spans = await self._send_all(messages)
                if for_group:
                    offsets = {
                        TopicPartition(self._kafka.topic(kind), self._partition): offset
                        for kind, offset in for_group.items()
                    }
                    await self._producer.send_offsets_to_transaction(offsets, self._kafka.group)
                await self._finish()
        written = dict(zip(messages, spans, strict=True))
        self._journal_end = written["journal", self._partition].stop
        return written

    async def _finish(self) -> None:
        await self._producer.commit_transaction()

    async def _send_all(self, messages: Mapping[Place, list[Outgoing]]) -> list[range]:
        sends = [asyncio.create_task(self._send(item)) for item in messages.items()]
        try:
            return await asyncio.gather(*sends)
        finally:
            for send in sends:  # None may go on, into the transaction of a renewed producer.
                send.cancel()

    async def _send(self, item: tuple[Place, list[Outgoing]]) -> range:
        (kind, partition), messages = item
        offsets: list[int] = []
        topic, network = self._kafka.topic(kind), self._producer.client
        if partition not in (network.cluster.partitions_for_topic(topic) or [partition]):
            await network.force_metadata_update()  # A sender's topic may have grown.
        for batch in self._batches(messages):
            count = batch.record_count()
            stored = await (await self._producer.send_batch(batch, topic, partition=partition))
            offsets += stored.offset, stored.offset + count
        if min(offsets) < 0:
            raise KafkaUnavailable(f"Kafka did not say where it stored a batch of {topic}")
        return range(offsets[0], offsets[-1])

    def _batches(self, messages: list[Outgoing]) -> Iterator[Any]:
        batch = self._producer.create_batch()
        for key, value, headers in messages:
            fields = {"timestamp": None, "key": key, "value": value, "headers": list(headers)}
            if batch.append(**fields) is None:
                yield batch
                batch = self._producer.create_batch()
                batch.append(**fields)  # A batch takes its first message whatever the size.
        yield batch


def _messages_of(checkpoint: Checkpoint) -> list[bytes]:
    """Held input that would make it too large for a message goes ahead, with no offsets."""
    parts: list[list[Held]] = [[]]
    size = 0
    for held in checkpoint.held:
        more = len(held.value or b"") + len(held.pool) + len(held.kind) + 32
        if parts[-1] and size + more > CHUNK_BYTES:
            parts, size = [*parts, []], 0
        parts[-1].append(held)
        size += more
    if len(parts) == 1 and size <= CHUNK_BYTES:
        return [pack(checkpoint)]
    ahead = [Checkpoint(checkpoint.partitions, {}, held=part) for part in parts]
    return [*map(pack, (*ahead, checkpoint._replace(held=())))]


@contextmanager
def _in_doubt(kafka: Connection) -> Iterator[None]:
    """Being fenced shows as any of several errors, such as AssertionError or IllegalOperation."""
    try:
        with kafka.explained():
            yield
    except (AccessDenied, KafkaUnavailable):
        raise
    except Exception as error:
        raise KafkaUnavailable(str(error) or repr(error)) from error
