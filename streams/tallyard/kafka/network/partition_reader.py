"""Reads any partition on demand, over one client. Nothing is fetched ahead."""

import asyncio
from typing import Any, NamedTuple

from aiokafka.errors import KafkaError, for_code

from tallyard.kafka.connection import STALL_SECONDS
from tallyard.kafka.network.fetch_request import (
    OFFSET_OUT_OF_RANGE,
    Answer,
    FetchRequest,
    Place,
    answers_in,
)
from tallyard.kafka.network.metadata import MetadataRequest
from tallyard.kafka.network.record_batches import Message, committed_messages
from tallyard.kafka.network.transport import network_of


class Read(NamedTuple):
    messages: list[Message]
    stop: int
    """The offset to read next."""
    stable: int
    """The end of what is committed."""
    high_watermark: int


class PartitionReader:
    def __init__(self, client: Any) -> None:
        self._network = network_of(client)
        self._leaders: dict[Place, int] = {}

    async def read(self, place: Place, offset: int, most_bytes: int = 1 << 20) -> Read | None:
        """At least one batch, if there is one. None if the partition lacks that offset."""
        async with asyncio.timeout(STALL_SECONDS):
            while True:
                try:
                    answer = await self._fetch(place, offset, most_bytes)
                    break
                except KafkaError as error:
                    if not error.retriable:
                        raise
                self._leaders.pop(place, None)
                await self._network.force_metadata_update()
        if answer.error:
            return None
        found = committed_messages(place, offset, answer.data, answer.aborted)
        return Read(*found, answer.stable, answer.high_watermark)

    async def _fetch(self, place: Place, offset: int, most_bytes: int) -> Answer:
        if place not in self._leaders:
            name = place[0]
            topic = (await self._network.ask_metadata(MetadataRequest([name]))).topics[name]
            if topic.error:
                raise for_code(topic.error)(name)
            self._leaders |= {(name, one.number): one.leader for one in topic.partitions}
        request = FetchRequest([(place, offset, most_bytes)])
        [(_, answer)] = answers_in(await self._network.send(self._leaders.get(place, -1), request))
        if answer.error not in (0, OFFSET_OUT_OF_RANGE):
            raise for_code(answer.error)(place[0])
        return answer
