"""How far a partition's owner has read its input, by the journal, and whether any of it is lost.

An owner reads lanes: its own partition of each input topic and each sender's, and of those that
were added later, each whose number leaves its own as the remainder.
"""

from collections import deque
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tallyard.formats.journal_topic import (
    Checkpoint,
    Damaged,
    Gap,
    Held,
    Snapshot,
    is_checkpoint,
    unpack,
)
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.journal import read_snapshots
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.reader import TopicReader, spans_of
from tallyard.model.events import INPUT_TOPICS
from tallyard.model.record import Record

COMMANDS = "commands"
"""Not a lane, but its replacement is a gap too: a consumer may have missed a `bind`."""


class LaneId(NamedTuple):
    name: str
    """As in a checkpoint."""
    kind: str
    partition: int

    @classmethod
    def of(cls, kind: str, partition: int, home: int) -> Self:
        return cls(kind if partition == home else f"{kind}:{partition}", kind, partition)

    @classmethod
    def named(cls, name: str, home: int) -> Self:
        kind, _, partition = name.partition(":")
        return cls(name, kind, int(partition) if partition.isdecimal() else home)


def lanes_of(topics: Mapping[str, Topic], home: int, count: int) -> Iterator[LaneId]:
    """`topics` are by kind, and pools live on `count` partitions."""
    for kind, topic in topics.items():
        # With fewer partitions, a sender's topic has nowhere for some pools' events to go.
        if kind in INPUT_TOPICS or (kind.startswith(FROM) and len(topic.partitions) >= count):
            for partition in range(home, len(topic.partitions), count):
                yield LaneId.of(kind, partition, home)


@dataclass
class Positions:
    offsets: dict[str, int] = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)
    """By lane, and by kind for the topics that are only written. Empty once out of use."""
    set_aside: Mapping[str, str] = field(default_factory=dict)
    held: dict[str, deque[Held]] = field(default_factory=dict)
    """By pool, oldest first."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        positions = cls()
        positions.follow(snapshot)
        return positions

    def follow(self, item: Checkpoint | Snapshot) -> None:
        if item.offsets:
            self.offsets |= item.offsets
            self.topic_ids |= item.topic_ids
            self.set_aside = item.set_aside
        for one in item.held:
            if one.value is not None:
                self.held.setdefault(one.pool, deque()).append(one)

    def follow_round(self, record: Record) -> None:
        """A pool's held input is decided before any other."""
        if waiting := self.held.get(record.pool):
            for _ in range(min(len(waiting), sum(map(bool, record.sources)))):
                waiting.popleft()

    def is_replaced(self, name: str, topic_id: str) -> bool:
        known = self.topic_ids.get(name)
        return bool(known and topic_id and known != topic_id)

    def gap(self, lane: str, topic_id: str, retained: range) -> Gap | None:
        offset = self.offsets.get(lane, 0)
        replaced = self.is_replaced(lane, topic_id) or offset > retained.stop
        if replaced or offset < retained.start:
            return Gap(lane, offset, retained.start, replaced)
        return None

    def vanished(self, topics: Mapping[str, Topic], home: int, count: int) -> list[Gap]:
        """The gaps of lanes whose topic was created again without them."""
        gone = self.offsets.keys() - {lane.name for lane in lanes_of(topics, home, count)}
        return [
            Gap(name, self.offsets[name], 0, replaced=True)
            for name in sorted(gone)
            if (topic := topics.get(LaneId.named(name, home).kind))
            and self.is_replaced(name, topic.id)
        ]

    def gaps(
        self, topics: Mapping[str, Topic], retained: Mapping[LaneId, range], home: int, count: int
    ) -> list[Gap]:
        """All that the partition has lost of these topics, of which `retained` has each lane."""
        found = [self.gap(id.name, topics[id.kind].id, span) for id, span in retained.items()]
        found.append(self.gap(COMMANDS, topics[COMMANDS].id, range(0)))
        return [*filter(None, found), *self.vanished(topics, home, count)]


async def retained_by(kafka: Connection, lanes: list[LaneId]) -> dict[LaneId, range]:
    found = await spans_of(kafka, [(kafka.topic(lane.kind), lane.partition) for lane in lanes])
    return dict(zip(lanes, found, strict=True))


def describe_gap(kafka: Connection, home: int, gap: Gap) -> str:
    _, kind, partition = LaneId.named(gap.lane, home)
    place = f"{kafka.topic(kind)} partition {partition}"
    if kind == COMMANDS:
        return f"{place} was replaced, so consumers may have missed commands of the old one"
    if gap.replaced:
        return f"{place} was replaced, so all that the old one had from offset {gap.unread} is lost"
    return f"{place}: offsets {gap.unread} to {gap.resumed - 1} were deleted before they were read"


def remedy_for(gap: Gap) -> str:
    then = "have the producers send their nodes and claims again"
    if gap.lane == COMMANDS:
        then = "see that each bound claim has started (`tallyard export` has every command)"
    return f"restart the workers once with --skip-lost-input, then {then}"


async def checkpoints(journal: TopicReader, home: int, start: int) -> AsyncGenerator[Checkpoint]:
    """Those with offsets, up to the present end, without the cost of opening the rounds."""
    async for batch in journal.batches({home: start}, await journal.ends()):
        for message in batch:
            with suppress(Damaged):  # Whoever reads the rounds names it, with its place.
                found = unpack(message.value) if is_checkpoint(message.value) else None
                if isinstance(found, Checkpoint) and found.offsets:
                    yield found


async def read_positions(journal: TopicReader, snapshots: TopicReader, home: int) -> Positions:
    """No round is opened, so `held` may have input that was decided since."""
    async with aclosing(read_snapshots(snapshots, home)) as newest_first:
        snapshot = await anext(newest_first, None) or Snapshot(0, {}, {})
    positions = Positions.of(snapshot)
    start = max(snapshot.journal_offset, (await journal.starts())[home])
    async for checkpoint in checkpoints(journal, home, start):
        positions.follow(checkpoint)
    return positions
