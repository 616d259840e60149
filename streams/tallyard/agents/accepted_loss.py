"""What `--skip-lost-input` accepts: that which was lost when the worker started, and no more."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tallyard.formats.journal_topic import Gap
from tallyard.kafka.connection import Connection
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.positions import LaneId, lanes_of, retained_by
from tallyard.kafka.topics import ALL_TOPICS, existing_topics


@dataclass
class AcceptedLoss:
    """The topics as they were then. Empty, it accepts nothing."""

    topic_ids: dict[str, str] = field(default_factory=dict)
    starts: dict[tuple[str, int], int] = field(default_factory=dict)
    recorded: set[int] = field(default_factory=set)
    """The partitions that have committed since, and so have their gaps in the journal."""

    @classmethod
    async def so_far(cls, kafka: Connection) -> Self:
        topics = await existing_topics(kafka, ALL_TOPICS)
        retained = await retained_by(kafka, list(lanes_of(topics, 0, 1)))
        starts = {(id.kind, id.partition): span.start for id, span in retained.items()}
        return cls({kind: topic.id for kind, topic in topics.items()}, starts)

    def covers(self, gap: Gap, home: int, topics: Mapping[str, Topic]) -> bool:
        _, kind, partition = LaneId.named(gap.lane, home)
        return (
            home not in self.recorded
            and self.topic_ids.get(kind) == topics[kind].id
            and gap.resumed <= self.starts.get((kind, partition), 0)
        )
