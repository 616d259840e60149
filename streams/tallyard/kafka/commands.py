"""Reads the commands topic as it is, with nothing left out."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from tallyard.formats.avro.layout import Unreadable
from tallyard.formats.wire import SchemaSource, decode_command
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import Message, open_topic
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.commands import AnyCommand, UnknownCommand


class Published(NamedTuple):
    partition: int
    offset: int
    command: AnyCommand | UnknownCommand


def read_command(message: Message, schemas: SchemaSource | None) -> AnyCommand | UnknownCommand:
    try:
        return decode_command(message.value or b"", schemas)
    except Unreadable as error:
        raise Unreadable(
            f"{message.topic} partition {message.partition} offset {message.offset}: {error}"
        ) from None


async def published(kafka: Connection) -> AsyncGenerator[Published]:
    """Every retained command that was committed when the call began."""
    schemas = WriterSchemas(kafka)
    async with open_topic(kafka, "commands") as topic:
        async for batch in topic.batches(await topic.starts(), await topic.ends()):
            for message in batch:
                yield Published(message.partition, message.offset, read_command(message, schemas))
