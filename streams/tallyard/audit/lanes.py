"""Which part of a partition's input the journal can be compared with."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tallyard.formats.journal_topic import Checkpoint, Gap
from tallyard.kafka.connection import Connection
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.positions import (
    COMMANDS,
    LaneId,
    Positions,
    checkpoints,
    describe_gap,
    lanes_of,
    retained_by,
)
from tallyard.kafka.reader import TopicReader


class Loss(NamedTuple):
    """A gap, in words."""

    kind: str
    partition: int
    text: str


def in_order(losses: Iterable[Loss]) -> tuple[str, ...]:
    """By topic and partition, and then as they happened."""
    return tuple(loss.text for loss in sorted(losses, key=lambda loss: loss[:2]))


class Lanes(NamedTuple):
    retained: dict[str, range]
    """By the name of each lane that exists."""
    replacements: Counter[str]
    """How often a lane's topic is replaced. Only what was read after that is still there."""
    gaps: list[Loss]


def gaps_of(checkpoint: Checkpoint, before: Mapping[str, int]) -> list[Gap]:
    """The first release recorded none, but then an offset goes back."""
    return list(checkpoint.gaps) or [
        Gap(lane, before[lane], 0, replaced=True)
        for lane, offset in checkpoint.offsets.items()
        if offset < before.get(lane, 0) and not checkpoint.topic_ids
    ]


async def survey(
    kafka: Connection,
    topics: Mapping[str, Topic],
    journal: TopicReader,
    home: int,
    start: int,
    at_start: Positions | None,
) -> Lanes:
    """Reads the checkpoints ahead of the audit."""

    def note(gap: Gap, standing: str) -> None:
        _, kind, partition = LaneId.named(gap.lane, home)
        lanes.replacements[gap.lane] += gap.replaced
        lanes.gaps.append(Loss(kind, partition, f"{standing}: {describe_gap(kafka, home, gap)}"))

    ids = list(lanes_of(topics, home, journal.partitions))
    lanes = Lanes(
        {id.name: span for id, span in (await retained_by(kafka, ids)).items()}, Counter(), []
    )
    read = Positions(dict(at_start.offsets), dict(at_start.topic_ids)) if at_start else Positions()
    async for checkpoint in checkpoints(journal, home, start):
        for gap in gaps_of(checkpoint, read.offsets):
            note(gap, "accepted")
        read.offsets |= checkpoint.offsets
        read.topic_ids |= checkpoint.topic_ids
    for name in (*read.offsets, COMMANDS):
        topic = topics.get(LaneId.named(name, home).kind)
        if topic and read.is_replaced(name, topic.id):
            note(Gap(name, read.offsets.get(name, 0), 0, replaced=True), "not yet accepted")
    return lanes
