"""Rebuilds a partition's ledgers and input offsets, and refuses what would lose or repeat work."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from typing import NamedTuple

from tallyard.agents.accepted_loss import AcceptedLoss
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Gap
from tallyard.kafka.connection import Connection, KafkaUnavailable
from tallyard.kafka.journal import apply_round, open_newest_snapshot, read_entries
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.positions import (
    COMMANDS,
    LaneId,
    Positions,
    describe_gap,
    lanes_of,
    remedy_for,
    retained_by,
)
from tallyard.kafka.reader import TopicReader, open_topic
from tallyard.kafka.topics import ALL_TOPICS, existing_topics, missing_text
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import INPUT_TOPICS

log = logging.getLogger(__name__)

_PASSES = 4
_SHORT_TAIL = 2000
"""Rounds, events and commands that are replayed in a few hundredths of a second."""


class InputLost(TallyardError):
    """Only an operator may accept that."""


class TopicGone(KafkaUnavailable):
    """The partition waits until it is there again."""


class Resumption(NamedTuple):
    """Where a new owner goes on."""

    positions: Positions
    topics: dict[str, Topic]
    unread: dict[LaneId, range]
    gaps: list[Gap]


class Recovery:
    """The slow part comes before fencing, since the last owner may still be serving."""

    def __init__(
        self, kafka: Connection, partition: int, partitions: int, kinds: Sequence[str] = ALL_TOPICS
    ) -> None:
        self.ledgers: dict[str, Ledger] = {}
        self.replayed = 0
        """The rounds, events and commands since the snapshot."""
        self.snapshot_ms: int | None = None
        """The time of the snapshot's last round."""
        self._kafka, self._partition, self._partitions = kafka, partition, partitions
        self._positions = Positions()
        self._kinds, self._at = kinds, 0
        self._has_other_journal = False

    async def load_snapshot(self) -> None:
        topics = await self._topics()
        async with open_topic(self._kafka, "snapshots", partitions=self._partitions) as snapshots:
            saved, self.ledgers = await open_newest_snapshot(snapshots, self._partition)
        self._at, self._positions = saved.journal_offset, Positions.of(saved)
        self._has_other_journal = self._positions.is_replaced("journal", topics["journal"].id)
        self.snapshot_ms = max((ledger.time for ledger in self.ledgers.values()), default=None)

    async def catch_up(self) -> None:
        """Replays what is committed so far, until little more can be left."""
        async with open_topic(self._kafka, "journal", partitions=self._partitions) as journal:
            if self._at < (await journal.starts())[self._partition]:
                raise self._journal_lacks()
            # Before any marker: those of many refused starts would fill it up to that offset.
            if self._has_other_journal and self._at > (await journal.ends())[self._partition]:
                raise self._journal_lacks()
            for _ in range(_PASSES):
                before = self.replayed
                await self._replay(journal, (await journal.ends())[self._partition])
                if self.replayed - before < _SHORT_TAIL:
                    return

    async def finish(self, marker: range, accepted: AcceptedLoss) -> Resumption:
        """Call it after fencing, with the offsets of the checkpoint that marks the take-over."""
        kafka, partition = self._kafka, self._partition
        if self._at > marker.start:
            raise self._journal_lacks()
        async with open_topic(kafka, "journal", partitions=self._partitions) as journal:
            await self._replay(journal, marker.stop)
        if not self.ledgers:
            await _refuse_commands_without_journal(kafka, partition, self._partitions)
        topics, positions = await self._topics(), self._positions
        retained = await retained_by(kafka, list(lanes_of(topics, partition, self._partitions)))
        gaps = positions.gaps(topics, retained, partition, self._partitions)
        for gap in gaps:
            if not accepted.covers(gap, partition, topics):
                raise InputLost(f"{describe_gap(kafka, partition, gap)}; {remedy_for(gap)}")
        for gap in gaps:
            log.warning("%s; going on from %d", describe_gap(kafka, partition, gap), gap.resumed)
        for kind in sorted(topics.keys() - {*INPUT_TOPICS, COMMANDS}):
            if positions.is_replaced(kind, topics[kind].id):
                text = "%s partition %d was replaced; what the old one had is not written again"
                log.warning(text, kafka.topic(kind), partition)
        starts = positions.offsets | {gap.lane: gap.resumed for gap in gaps}
        unread = {id: range(starts.get(id.name, 0), span.stop) for id, span in retained.items()}
        return Resumption(positions, topics, unread, gaps)

    async def _topics(self) -> dict[str, Topic]:
        topics = await existing_topics(self._kafka, self._kinds)
        for kind in self._kinds:
            if kind not in topics:
                raise TopicGone(missing_text(self._kafka, kind))
        return topics

    async def _replay(self, journal: TopicReader, end: int) -> None:
        entries = read_entries(journal, {self._partition: self._at}, {self._partition: end})
        async for _, _, item in entries:
            if isinstance(item, Checkpoint):
                if item.partitions != self._partitions:
                    raise TallyardError(
                        f"{journal.topic} partition {self._partition} was written for "
                        f"{item.partitions} partitions, not {self._partitions}; "
                        "restore the topics from a copy, or move to a new --prefix"
                    )
                self._positions.follow(item)
                continue
            apply_round(self.ledgers, item)
            self._positions.follow_round(item)
            self.replayed += 1 + len(item.events) + len(item.commands)
            await asyncio.sleep(0)
        self._at = max(self._at, end)

    def _journal_lacks(self) -> TallyardError:
        return TallyardError(
            f"{self._kafka.topic('journal')} partition {self._partition} does not hold offset "
            f"{self._at}, where its newest good snapshot ends; restore the topics from a copy, "
            "or move to a new --prefix"
        )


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
