"""One fetch of committed messages, alone or as part of a fetch session (KIP-227)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.protocol.api import Request
from aiokafka.protocol.fetch import FetchRequest_v11

Place = tuple[str, int]
"""A topic and a partition."""

NO_SESSION = (0, -1)
OFFSET_OUT_OF_RANGE = 1
_MOST_BYTES = 8 << 20


class Answer(NamedTuple):
    error: int
    high_watermark: int
    stable: int
    """Where the first open transaction begins, or else the high watermark."""
    aborted: list[tuple[int, int]] | None
    data: bytes


class FetchRequest(Request[FetchRequest_v11]):  # type: ignore[misc]
    """`wanted` gives each place its offset and most bytes; `session` is an id and an epoch."""

    API_KEY = 1

    def __init__(
        self,
        wanted: Iterable[tuple[Place, int, int]],
        wait_ms: int = 0,
        session: tuple[int, int] = NO_SESSION,
        forgotten: Iterable[Place] = (),
    ) -> None:
        topics, dropped = defaultdict(list), defaultdict(list)
        for (topic, number), offset, most_bytes in wanted:
            topics[topic].append((number, -1, offset, -1, most_bytes))
        for topic, number in forgotten:
            dropped[topic].append(number)
        self.wait_seconds = wait_ms / 1000
        head = (-1, wait_ms, 1, _MOST_BYTES, READ_COMMITTED, *session)
        self._fields = (*head, [*topics.items()], [*dropped.items()], "")

    def build(self, struct: Any) -> Any:
        return struct(*self._fields)


def answers_in(response: Any) -> Iterator[tuple[Place, Answer]]:
    for topic, partitions in response.topics:
        for number, error, high_watermark, stable, _, aborted, _, data in partitions:
            yield (topic, number), Answer(error, high_watermark, stable, aborted, data or b"")
