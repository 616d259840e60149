"""Reads the journal and the snapshots, and rebuilds ledgers from them."""

import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Chunk, Damaged, Snapshot, join, unpack
from tallyard.formats.wire import decode_record
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import Message, TopicReader, open_topic
from tallyard.kafka.topics import partition_of
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import advance, restore
from tallyard.model.record import Record, chain_hash
from tallyard.model.values import excerpt

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    partition: int
    offset: int
    """Of its last message."""
    item: Record | Checkpoint


class Restored(NamedTuple):
    """A partition's newest good snapshot, opened; empty and at offset 0 if there is none."""

    saved: Snapshot
    """Without its ledgers."""
    ledgers: dict[str, Ledger]

    @property
    def journal_offset(self) -> int:
        return self.saved.journal_offset


async def read_entries(
    journal: TopicReader, starts: Mapping[int, int], ends: Mapping[int, int] | None
) -> AsyncGenerator[Entry]:
    """Each partition's rounds and checkpoints in order; with no `ends`, for ever."""
    gathered: dict[int, list[Chunk]] = defaultdict(list)
    async for batch in journal.batches(starts, ends):
        for message in batch:
            if item := _read_entry(message, gathered[message.partition]):
                yield Entry(message.partition, message.offset, item)


def _read_entry(message: Message, chunks: list[Chunk]) -> Record | Checkpoint | None:
    try:
        envelope = unpack(message.value)
        if isinstance(envelope, Checkpoint) and not chunks:
            return envelope
        if not isinstance(envelope, Chunk):
            raise Damaged("a chunk of a round was expected")
        chunks.append(envelope)
        if len(chunks) < chunks[0].parts:
            return None
        whole = join(chunks)
        chunks.clear()
        return decode_record(whole)
    except TallyardError as error:
        raise Damaged(f"{_place(message)}: {error}") from None


def _place(message: Message) -> str:
    return f"{message.topic} partition {message.partition} offset {message.offset}"


async def entries(
    kafka: Connection, pool: str | None = None, *, follow: bool = False
) -> AsyncGenerator[Entry]:
    """All that is retained; with `pool`, of its partition only, which other pools may share."""
    async with open_topic(kafka, "journal", follow=follow) as journal:
        starts = await journal.starts()
        if pool is not None:
            home = partition_of(pool, journal.partitions)
            starts = {home: starts[home]}
        async for entry in read_entries(journal, starts, None if follow else await journal.ends()):
            yield entry


async def records(
    kafka: Connection, pool: str | None = None, *, follow: bool = False
) -> AsyncGenerator[Record]:
    """The retained rounds, each pool's in order."""
    async with aclosing(entries(kafka, pool, follow=follow)) as found:
        async for _, _, item in found:
            if isinstance(item, Record) and pool in (None, item.pool):
                yield item


async def read_snapshots(snapshots: TopicReader, partition: int) -> AsyncGenerator[Snapshot]:
    """Newest first. Damaged ones are logged and skipped."""
    chunks: list[Chunk] = []
    async for message in snapshots.backwards(partition):
        try:
            chunk = unpack(message.value)
            if not isinstance(chunk, Chunk):
                raise Damaged("a chunk was expected")
            if chunks and chunk.part != chunks[0].part - 1:
                log.warning("the snapshot after %s lacks a chunk; skipping it", _place(message))
                chunks = []
            chunks.insert(0, chunk)
            if chunk.part:
                continue
            snapshot = unpack(join(chunks))
            if not isinstance(snapshot, Snapshot):
                raise Damaged("a snapshot was expected")
        except Damaged as error:
            log.warning("skipping the snapshot at %s: %s", _place(message), error)
        else:
            yield snapshot
        chunks = []


async def open_newest_snapshot(
    snapshots: TopicReader, partition: int, pool: str | None = None
) -> Restored:
    """With `pool`, opens only that ledger."""
    async with aclosing(read_snapshots(snapshots, partition)) as found:
        async for saved in found:
            try:
                ledgers = restore(
                    one for name, one in saved.ledgers.items() if pool in (None, name)
                )
            except TallyardError as error:
                log.warning("skipping a snapshot of partition %d: %s", partition, error)
            else:
                return Restored(saved._replace(ledgers={}), ledgers)
    return Restored(Snapshot(0, {}, {}), {})


def apply_round(ledgers: dict[str, Ledger], record: Record) -> None:
    """Refuses a round that does not follow from the one before."""
    ledger = ledgers.get(record.pool) or Ledger(record.pool)
    if record.seq != ledger.round_seq + 1 or record.hash != chain_hash(ledger.hash, record):
        raise Damaged(
            f"in the journal, round {record.seq} of pool {excerpt(record.pool)} does not follow "
            f"from round {ledger.round_seq}; `tallyard audit` says more"
        )
    advance(ledgers, record)


async def current_ledgers(kafka: Connection, pool: str | None = None) -> dict[str, Ledger]:
    """Every pool's committed ledger, or that of `pool` if it has had a round."""
    ledgers: dict[str, Ledger] = {}
    async for _ in track_ledgers(kafka, ledgers, pool):
        pass
    return ledgers


async def track_ledgers(
    kafka: Connection,
    ledgers: dict[str, Ledger],
    pool: str | None = None,
    *,
    follow: bool = False,
) -> AsyncGenerator[Record | None]:
    """Fills `ledgers` from the newest snapshots, then applies and yields each later round.

    Yields None once, when the ledgers have caught up; without `follow` it ends there.
    """
    starts = {}
    async with open_topic(kafka, "snapshots") as snapshots:
        count = snapshots.partitions
        for number in range(count) if pool is None else [partition_of(pool, count)]:
            restored = await open_newest_snapshot(snapshots, number, pool)
            starts[number] = restored.journal_offset
            ledgers.update(restored.ledgers)
    for following in (False, True)[: 1 + follow]:
        async with open_topic(kafka, "journal", follow=following, partitions=count) as journal:
            ends = None if following else await journal.ends()
            async for number, offset, item in read_entries(journal, dict(starts), ends):
                starts[number] = offset + 1
                if isinstance(item, Record) and pool in (None, item.pool):
                    apply_round(ledgers, item)
                    yield item
        if not following:
            yield None
