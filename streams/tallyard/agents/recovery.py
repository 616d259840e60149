"""Rebuilds a partition's ledgers and input offsets, and refuses what would lose or repeat work."""

import asyncio
import logging
from contextlib import aclosing, suppress

from tallyard.agents.inbox import Inbox
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Damaged, unpack
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import apply_round, read_entries, restore
from tallyard.kafka.reader import TopicReader, open_topic, spans
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import INPUT_TOPICS

log = logging.getLogger(__name__)

_PASSES = 4
_SHORT_TAIL = 2000
"""Rounds, events and commands that are replayed in a few hundredths of a second."""


class Recovery:
    """The slow part comes before fencing, since the last owner may still be serving."""

    def __init__(self, kafka: Connection, partition: int, partitions: int) -> None:
        self.ledgers: dict[str, Ledger] = {}
        self.replayed = 0
        """The rounds, events and commands since the snapshot."""
        self.snapshot_ms: int | None = None
        """The time of the snapshot's last round."""
        self._kafka, self._partition, self._partitions = kafka, partition, partitions
        self._offsets: dict[str, int] = {}
        self._at = 0

    async def load_snapshot(self) -> None:
        async with open_topic(self._kafka, "snapshots", partitions=self._partitions) as snapshots:
            self._at, self._offsets, self.ledgers = await restore(snapshots, self._partition)
        self.snapshot_ms = max((ledger.time for ledger in self.ledgers.values()), default=None)

    async def catch_up(self) -> None:
        """Replays what is committed so far, until little more can be left."""
        async with open_topic(self._kafka, "journal", partitions=self._partitions) as journal:
            if self._at < (await journal.starts())[self._partition]:
                raise self._journal_lacks()
            for _ in range(_PASSES):
                before = self.replayed
                await self._replay(journal, (await journal.ends())[self._partition])
                if self.replayed - before < _SHORT_TAIL:
                    return

    async def finish(self, marker: range, skip_lost_input: bool) -> Inbox:
        """Call it after fencing, with the offsets of the checkpoint that marks the take-over."""
        kafka, partition = self._kafka, self._partition
        if self._at > marker.start:
            raise self._journal_lacks()
        async with open_topic(kafka, "journal", partitions=self._partitions) as journal:
            await self._replay(journal, marker.stop)
        retained = await spans(kafka, ("commands", *INPUT_TOPICS), partition)
        if retained.pop("commands") and not self.ledgers:
            await _refuse_commands_without_journal(kafka, partition, self._partitions)
        offsets = {
            kind: _resume_at(
                kafka.topic(kind), partition, self._offsets.get(kind, 0), span, skip_lost_input
            )
            for kind, span in retained.items()
        }
        return Inbox(offsets, {kind: span.stop for kind, span in retained.items()})

    async def _replay(self, journal: TopicReader, end: int) -> None:
        entries = read_entries(journal, {self._partition: self._at}, {self._partition: end})
        async for _, _, item in entries:
            if isinstance(item, Checkpoint):
                self._offsets = item.offsets or self._offsets
                continue
            apply_round(self.ledgers, item)
            self.replayed += 1 + len(item.events) + len(item.commands)
            await asyncio.sleep(0)
        self._at = max(self._at, end)

    def _journal_lacks(self) -> TallyardError:
        return TallyardError(
            f"{self._kafka.topic('journal')} partition {self._partition} does not hold offset "
            f"{self._at}, where its newest good snapshot ends; restore the topics from a copy, "
            "or move to a new --prefix"
        )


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
