"""Rebuilds a partition's ledgers and input offsets, and refuses what would lose or repeat work."""

import asyncio
import logging
from contextlib import aclosing, suppress
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Damaged, unpack
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import apply_round, read_entries, restore
from tallyard.kafka.reader import open_topic, spans
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import INPUT_TOPICS

log = logging.getLogger(__name__)


class Recovered(NamedTuple):
    ledgers: dict[str, Ledger]
    offsets: dict[str, int]
    ends: dict[str, int]
    """How far each input topic reached."""
    replayed: int
    """The events, commands and rounds since the snapshot."""
    snapshot_ms: int | None
    """The time of the snapshot's last round."""


async def recover(
    kafka: Connection, partition: int, partitions: int, journal_end: int, skip_lost_input: bool
) -> Recovered:
    """Call it after fencing, with the end of the checkpoint that marks the take-over."""
    retained = await spans(kafka, ("journal", "commands", *INPUT_TOPICS), partition)
    async with open_topic(kafka, "snapshots", partitions=partitions) as snapshots:
        start, offsets, ledgers = await restore(snapshots, partition)
    if not retained["journal"].start <= start <= journal_end:
        raise TallyardError(
            f"{kafka.topic('journal')} partition {partition} does not hold offset {start}, "
            "where its newest good snapshot ends; restore the topics from a copy, "
            "or move to a new --prefix"
        )
    replayed, snapshot_ms = 0, max((ledger.time for ledger in ledgers.values()), default=None)
    async with open_topic(kafka, "journal", partitions=partitions) as journal:
        async for _, _, item in read_entries(journal, {partition: start}, {partition: journal_end}):
            if isinstance(item, Checkpoint):
                offsets = item.offsets or offsets
                continue
            apply_round(ledgers, item)
            replayed += 1 + len(item.events) + len(item.commands)
            await asyncio.sleep(0)
    if not ledgers and retained["commands"]:
        await _refuse_commands_without_journal(kafka, partition, partitions)
    offsets = {
        kind: _resume_at(kafka.topic(kind), partition, offsets.get(kind, 0), span, skip_lost_input)
        for kind, span in retained.items()
        if kind in INPUT_TOPICS
    }
    ends = {kind: retained[kind].stop for kind in offsets}
    return Recovered(ledgers, offsets, ends, replayed, snapshot_ms)


def _resume_at(topic: str, partition: int, offset: int, retained: range, skip_lost: bool) -> int:
    if retained.start <= offset <= retained.stop:
        return offset
    if offset < retained.start:
        loss = f"offsets {offset} to {retained.start - 1} were deleted before they were read"
    else:
        loss = f"it ends at offset {retained.stop} though {offset} were read, so it was replaced"
    if not skip_lost:
        raise TallyardError(
            f"{topic} partition {partition}: {loss}; start one worker with --skip-lost-input, "
            "then have the producers send their nodes and claims again"
        )
    log.warning("%s partition %d: %s; going on from %d", topic, partition, loss, retained.start)
    return retained.start


async def _refuse_commands_without_journal(kafka: Connection, partition: int, count: int) -> None:
    async with (
        open_topic(kafka, "commands", partitions=count) as commands,
        aclosing(commands.backwards(partition)) as committed,
    ):
        if await anext(committed, None):
            raise TallyardError(
                f"{kafka.topic('commands')} partition {partition} holds commands that "
                f"{kafka.topic('journal')} does not, and they would be given again; "
                "restore the journal from a copy, or move to a new --prefix"
            )


async def check_partition_count(kafka: Connection, partitions: int) -> None:
    """With another count, pools would start afresh on other partitions."""
    async with open_topic(kafka, "journal", partitions=partitions) as journal:
        for partition in range(partitions):
            async with aclosing(journal.backwards(partition)) as newest_first:
                last = await anext(newest_first, None)
            with suppress(Damaged):  # Recovery names it, with its place.
                found = last and unpack(last.value)
                if isinstance(found, Checkpoint) and found.partitions != partitions:
                    raise count_changed(kafka, found.partitions, partitions)


def count_changed(kafka: Connection, before: int, now: int) -> TallyardError:
    return TallyardError(
        f"the topics {kafka.prefix}.* had {before} partitions and now have {now}, which would move "
        "pools away from their journals; Kafka cannot remove partitions, so start a new --prefix "
        "and adopt the running claims there"
    )
