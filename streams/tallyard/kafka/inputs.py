"""How a message of an input topic becomes an event. Workers and the audit share this."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from tallyard.formats.confluent import Registry
from tallyard.formats.events import read_event
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import Message, open_topic
from tallyard.kafka.topics import partition_of
from tallyard.model.events import INPUT_TOPICS, InputEvent, Invalid, topic_of
from tallyard.model.record import Source

ORIGIN = "tallyard-origin"
"""Header, `PARTITION:OFFSET`: a worker passed this message on from there, on the same topic."""
AFTER = "tallyard-after"
"""Header, `KIND:OFFSET`: take this message after that one, of the same partition number."""


class Input(NamedTuple):
    kind: str
    partition: int
    offset: int
    event: InputEvent | Invalid
    source: Source
    """What the journal says that it came from; for a copy that was passed on, its origin."""
    misplaced: bool
    """Its pool lives on another partition, so a copy is journalled instead of it."""


def registry_of(kafka: Connection) -> Registry | None:
    return Registry(kafka.schema_registry) if kafka.schema_registry else None


def read_input(kind: str, value: bytes | None, registry: Registry | None) -> InputEvent | Invalid:
    """An event counts only on its own topic, or else rights to the topics would mean nothing."""
    event = read_event(value, registry)
    if isinstance(event, Invalid) or topic_of(event) == kind:
        return event
    tag = event.__struct_config__.tag
    return Invalid(
        pool=event.pool,
        reason=f"type: `{tag}` belongs on the {topic_of(event)} topic, not on {kind}",
        claim=getattr(event, "claim", None),
    )


def pointer(message: Message, header: str) -> tuple[str, int] | None:
    """The two halves of an `ORIGIN` or `AFTER` header, if it is there and well formed."""
    for name, value in message.headers:
        if name == header and value:
            where, _, offset = value.partition(b":")
            if where.isalnum() and len(where) < 10 and offset.isdigit() and len(offset) < 19:
                return where.decode(), int(offset)
    return None


def source_of(message: Message) -> Source:
    if message.headers and (origin := pointer(message, ORIGIN)) and origin[0].isdigit():
        return message.topic, int(origin[0]), origin[1]
    return message.topic, message.partition, message.offset


async def inputs(kafka: Connection) -> AsyncGenerator[Input]:
    """Every retained input, topic by topic; each partition's in order."""
    registry = registry_of(kafka)
    for kind in INPUT_TOPICS:
        async with open_topic(kafka, kind) as topic:
            async for batch in topic.batches(await topic.starts(), await topic.ends()):
                for message in batch:
                    event = read_input(kind, message.value, registry)
                    misplaced = partition_of(event.pool, topic.partitions) != message.partition
                    source = source_of(message)
                    yield Input(kind, message.partition, message.offset, event, source, misplaced)
