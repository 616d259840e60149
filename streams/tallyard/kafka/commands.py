"""Reads the commands topic as it is, with nothing left out."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.confluent import Registry
from tallyard.formats.wire import decode_command
from tallyard.kafka.connection import Connection
from tallyard.kafka.inputs import registry_of
from tallyard.kafka.reader import Message, open_topic
from tallyard.model.commands import AnyCommand


class Published(NamedTuple):
    partition: int
    offset: int
    command: AnyCommand


def read_command(message: Message, registry: Registry | None) -> AnyCommand:
    try:
        return decode_command(message.value or b"", registry)
    except TallyardError as error:
        raise TallyardError(
            f"{message.topic} partition {message.partition} offset {message.offset}: {error}"
        ) from None


async def published(kafka: Connection) -> AsyncGenerator[Published]:
    """Every retained command that was committed when the call began."""
    registry = registry_of(kafka)
    async with open_topic(kafka, "commands") as topic:
        async for batch in topic.batches(await topic.starts(), await topic.ends()):
            for message in batch:
                yield Published(message.partition, message.offset, read_command(message, registry))
