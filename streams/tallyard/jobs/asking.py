"""Sends a pool events whose answer matters."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from secrets import token_hex

from msgspec.structs import replace

from tallyard.client import Client
from tallyard.errors import TallyardError
from tallyard.jobs.feed import end_of, rounds
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import open_topic
from tallyard.model.commands import Reject
from tallyard.model.events import InputEvent
from tallyard.model.values import excerpt

ANSWER_S = 10.0
NO_ANSWER = "no worker has answered yet; Kafka keeps the request until one does"


async def ask(kafka: Connection, events: Sequence[InputEvent]) -> bool:
    """False if no worker answers in time. Raises if the pool rejects one of the events."""
    pool, marked = events[0].pool, [replace(event, id=token_hex(8)) for event in events]
    ids = {event.id for event in marked}
    unanswered = set(ids)
    async with Client(kafka) as client, open_topic(kafka, "journal", follow=True) as journal:
        start = await end_of(journal, pool)
        await client.send(*marked)
        try:
            async with asyncio.timeout(ANSWER_S), aclosing(rounds(journal, pool, start)) as later:
                while unanswered:
                    record = await anext(later)
                    unanswered.difference_update(event.id for event in record.events)
                    for command in record.commands:
                        if type(command) is Reject and command.event_id in ids:
                            raise TallyardError(
                                f"pool {excerpt(pool)} rejected the request: {command.reason}"
                            )
        except TimeoutError:
            return False
    return True
