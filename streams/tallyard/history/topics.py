"""Where on the topics a replay starts: at a snapshot, or at the journal's beginning."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Snapshot
from tallyard.history.moment import Moment
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import read_entries, read_snapshots
from tallyard.kafka.reader import Offsets, TopicReader, blocking, open_topic
from tallyard.kafka.topics import partition_of
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import load
from tallyard.model.record import Record

log = logging.getLogger(__name__)

_AHEAD = 32


def records_from(
    kafka: Connection, pool: str | None, starts: Offsets | None = None
) -> Iterator[Record]:
    """Up to the end that the journal has when reading begins."""

    async def read() -> AsyncGenerator[Record]:
        async with open_topic(kafka, "journal") as journal:
            begin = starts or await _starts(journal, pool)
            async for _, _, item in read_entries(journal, begin, await journal.ends()):
                if isinstance(item, Record) and pool in (None, item.pool):
                    yield item

    return blocking(read(), _AHEAD)


def earliest(kafka: Connection, pool: str | None) -> tuple[dict[str, Ledger], Iterator[Record]]:
    async def find() -> tuple[dict[str, Ledger], Offsets]:
        ledgers: dict[str, Ledger] = {}
        async with open_topic(kafka, "journal") as journal:
            starts = await _starts(journal, pool)
        if any(starts.values()):
            async with open_topic(kafka, "snapshots") as snapshots:
                for number in [number for number, start in starts.items() if start]:
                    starts[number], found = await oldest(snapshots, number, starts[number], pool)
                    ledgers |= found
        return ledgers, starts

    ledgers, starts = asyncio.run(find())
    return ledgers, records_from(kafka, pool, starts)


def saved_pools(kafka: Connection, pool: str | None) -> set[str]:
    """The pools that snapshots show on trimmed partitions, even with no round left there."""

    async def find() -> set[str]:
        async with open_topic(kafka, "journal") as journal:
            trimmed = [number for number, start in (await _starts(journal, pool)).items() if start]
        names: set[str] = set()
        for number in trimmed:
            async with (
                open_topic(kafka, "snapshots") as snapshots,
                aclosing(read_snapshots(snapshots, number)) as found,
            ):
                if newest := await anext(found, None):
                    names.update(name for name in newest.ledgers if pool in (None, name))
        return names

    return asyncio.run(find())


async def oldest(
    snapshots: TopicReader, partition: int, start: int, pool: str | None
) -> tuple[int, dict[str, Ledger]]:
    """The first snapshot that a journal which now begins at `start` goes on from."""
    kept = [s async for s in read_snapshots(snapshots, partition) if s.journal_offset >= start]
    for snapshot in reversed(kept):
        if (ledgers := _opened(snapshot, pool)) is not None:
            return snapshot.journal_offset, ledgers
    raise _trimmed(partition)


def latest(
    kafka: Connection, pool: str | None, at: Moment
) -> tuple[dict[str, Ledger], Iterator[Record]]:
    """The newest snapshots that are not after `at`, and the rounds that follow them."""

    async def find() -> tuple[dict[str, Ledger], Offsets]:
        ledgers: dict[str, Ledger] = {}
        async with open_topic(kafka, "journal") as journal:
            starts = await _starts(journal, pool)
        async with open_topic(kafka, "snapshots") as snapshots:
            for number, start in starts.items():
                async with aclosing(read_snapshots(snapshots, number)) as found:
                    if chosen := await _newest(found, pool, at, start):
                        starts[number] = max(start, chosen[0].journal_offset)
                        ledgers |= chosen[1]
                    elif start:
                        raise _trimmed(number)
        return ledgers, starts

    ledgers, starts = asyncio.run(find())
    return ledgers, records_from(kafka, pool, starts)


async def _newest(
    found: AsyncGenerator[Snapshot], pool: str | None, at: Moment, start: int
) -> tuple[Snapshot, dict[str, Ledger]] | None:
    async for snapshot in found:
        ledgers = _opened(snapshot, pool) if snapshot.journal_offset >= start else None
        if ledgers is not None and all(at.includes(x.round_seq, x.time) for x in ledgers.values()):
            return snapshot, ledgers
    return None


def _opened(snapshot: Snapshot, pool: str | None) -> dict[str, Ledger] | None:
    try:
        return {name: load(dump) for name, dump in snapshot.ledgers.items() if pool in (None, name)}
    except TallyardError as error:
        log.warning("skipping a snapshot: %s", error)
        return None


async def _starts(journal: TopicReader, pool: str | None) -> Offsets:
    starts = await journal.starts()
    if pool is None:
        return starts
    home = partition_of(pool, journal.partitions)
    return {home: starts[home]}


def _trimmed(partition: int) -> TallyardError:
    return TallyardError(
        f"partition {partition} of the journal was trimmed, and no snapshot reaches back far "
        "enough; give the archived rounds with --archive FILE"
    )
