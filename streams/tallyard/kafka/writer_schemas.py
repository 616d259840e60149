"""Finds the schemas that this version does not have: on the `schemas` topic, or in a registry."""

import asyncio
import json
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from tallyard.formats.avro.layout import Layout, Unreadable, known_layouts, layout_for
from tallyard.formats.confluent import Registry
from tallyard.formats.wire import CONFLUENT, UnknownSchema, foreign_headers, no_source_for
from tallyard.kafka.connection import STALL_SECONDS, Connection
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.reader import Message, Offsets, TopicMissing, open_topic

log = logging.getLogger(__name__)

_MOST_REFUSALS = 100_000


class WriterSchemas:
    """`find` blocks for a header that it has not met. Async code calls `learn` first."""

    def __init__(self, kafka: Connection) -> None:
        self.registry = Registry(kafka.schema_registry) if kafka.schema_registry else None
        self._kafka = kafka
        self._layouts: dict[bytes, Layout] = {}
        self._refusals: dict[bytes, Unreadable] = {}
        self._read_to: dict[str, Offsets] = {}

    def find(self, header: bytes) -> Layout:
        if header not in self._layouts and header not in self._refusals:
            with ThreadPoolExecutor(1) as thread:  # This one may have an event loop already.
                thread.submit(asyncio.run, self.learn([header])).result()
        if header in self._layouts:
            return self._layouts[header]
        raise self._refusals[header].with_traceback(None)

    def unknown(self, values: Iterable[bytes | None]) -> set[bytes]:
        """The headers among these values whose schemas have not been found so far."""
        return foreign_headers(values).difference(self._layouts)

    async def learn(self, values: Iterable[bytes | None]) -> None:
        """Fetches these values' schemas. Raises if Kafka or the registry does not answer."""
        headers = self.unknown(values)
        if len(self._refusals) > _MOST_REFUSALS:
            # The newest may be of messages that still wait, and `find` must not block for them.
            self._refusals = dict([*self._refusals.items()][_MOST_REFUSALS // 2 :])
        if published := {header for header in headers if not header.startswith(CONFLUENT)}:
            await self._learn_published(published)
        for header in sorted(headers - published):
            try:
                if self.registry is None:
                    raise no_source_for(header)
                self._layouts[header] = await asyncio.to_thread(self.registry.find, header)
            except Unreadable as refusal:
                self._refusals[header] = refusal

    async def _learn_published(self, headers: set[bytes]) -> None:
        topic = self._kafka.topic("schemas")
        remedy = f"publish it on {topic} first"
        try:
            for layout in await _read_published(self._kafka, self._read_to):
                self._layouts.setdefault(layout.header, layout)
        except TopicMissing:
            remedy = f"{topic} is missing, or this user lacks Read on it"
        for header in headers.difference(self._layouts):
            cause = f"none has the fingerprint {header[2:].hex()}; {remedy}"
            self._refusals[header] = UnknownSchema(cause)


async def _read_published(kafka: Connection, read_to: dict[str, Offsets]) -> list[Layout]:
    """The schemas from the offsets `read_to` on, which are by topic id; it advances them."""
    async with open_topic(kafka, "schemas") as topic:
        starts, ends = await topic.starts(), await topic.ends()
        read = read_to.setdefault(await topic.topic_id(), {})
        starts |= {n: at for n, at in read.items() if starts.get(n, at + 1) <= at <= ends[n]}
        messages = [message async for batch in topic.batches(starts, ends) for message in batch]
    layouts = await asyncio.to_thread(lambda: [*filter(None, map(_parse, messages))])
    read.update(ends)
    return layouts


def _parse(message: Message) -> Layout | None:
    try:
        return layout_for(json.loads(message.value or b""))
    except (ValueError, RecursionError, Unreadable):
        log.warning("%s offset %d is not an Avro schema", message.topic, message.offset)
        return None


async def publish_ours(kafka: Connection) -> None:
    """Adds those of our schemas that the topic lacks. The key is the fingerprint, in hex."""
    there = {layout.header for layout in await _read_published(kafka, {})}
    if not (new := [layout for layout in known_layouts().values() if layout.header not in there]):
        return
    producer = await start_producer(kafka)
    try:
        with kafka.explained():
            async with asyncio.timeout(STALL_SECONDS):
                receipts = [
                    await producer.send(
                        kafka.topic("schemas"),
                        json.dumps(layout.schema, separators=(",", ":")).encode(),
                        layout.header[2:].hex().encode(),
                        partition=0,
                    )
                    for layout in new
                ]
                await asyncio.gather(*receipts)
    finally:
        await drop_producer(producer)
