"""Metadata requests of later versions than aiokafka has: 8 gives rights, and 10 topic ids."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from types import SimpleNamespace
from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    String,
    TaggedFields,
)

_NO_ID = "0" * 32
UNKNOWN_TOPIC = 3
"""Kafka's error code for a topic that does not exist."""


class Partition(NamedTuple):
    error: int
    number: int
    leader: int
    """-1 if it has none."""
    replicas: Sequence[int]
    in_sync: Sequence[int]


class Topic(NamedTuple):
    error: int
    id: str
    """New each time that a topic of this name is created. Empty before Kafka 2.8."""
    partitions: Sequence[Partition]
    operations: int
    """A bit for each that this login may do, if rights were asked for."""


class Metadata(NamedTuple):
    cluster_id: str
    controller_id: int
    brokers: Sequence[tuple[int, str, int, str | None]]
    """Id, host, port and rack of each that is up."""
    topics: Mapping[str, Topic]


class _Uuid:
    @staticmethod
    def encode(value: str) -> bytes:
        return bytes.fromhex(value)

    @staticmethod
    def decode(data: BytesIO) -> str:
        return data.read(16).hex()


def _response_schema(array: Any, text: Any, topic_id: list[Any], tags: list[Any]) -> Any:
    partitions = array(
        *(("error_code", Int16), ("partition", Int32), ("leader", Int32), ("epoch", Int32)),
        *((name, array(Int32)) for name in ("replicas", "isr", "offline_replicas")),
        *tags,
    )
    topics = array(
        *(("error_code", Int16), ("topic", text), *topic_id, ("is_internal", Boolean)),
        *(("partitions", partitions), ("operations", Int32), *tags),
    )
    brokers = array(("node_id", Int32), ("host", text), ("port", Int32), ("rack", text), *tags)
    return Schema(
        *(("throttle_time_ms", Int32), ("brokers", brokers), ("cluster_id", text)),
        *(("controller_id", Int32), ("topics", topics), ("operations", Int32), *tags),
    )


_TEXT, _COMPACT_TEXT = String("utf-8"), CompactString("utf-8")
_ID, _TAGS = ("topic_id", _Uuid), ("tags", TaggedFields)
_FLAGS = [(name, Boolean) for name in ("auto_create", "cluster_operations", "topic_operations")]


class _Response(Response):  # type: ignore[misc]
    @classmethod
    def decode(cls, data: BytesIO) -> Metadata:
        return _decode(cls.SCHEMA, data.read())


@lru_cache(maxsize=16)
def _decode(schema: Any, data: bytes) -> Metadata:
    """Workers ask again and again, and the answer seldom changes."""
    _, brokers, cluster_id, controller_id, listed, *_ = schema.decode(BytesIO(data))
    topics = {}
    for fields in listed:
        topic = dict(zip(schema.fields[4].array_of.names, fields, strict=True))
        partitions = [Partition(*one[:3], *one[4:6]) for one in topic["partitions"]]
        topics[topic["topic"]] = Topic(
            topic["error_code"],
            topic.get("topic_id", "").replace(_NO_ID, ""),
            sorted(partitions, key=lambda one: one.number),
            topic["operations"],
        )
    return Metadata(cluster_id, controller_id, [broker[:4] for broker in brokers], topics)


class _Response8(_Response):
    API_KEY, API_VERSION = 3, 8
    SCHEMA = _response_schema(Array, _TEXT, [], [])


class _Response10(_Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _response_schema(CompactArray, _COMPACT_TEXT, [_ID], [_TAGS])


class _Request8(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _Response8
    SCHEMA = Schema(("topics", Array(_TEXT)), *_FLAGS)


class _Request10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _Response10, True
    SCHEMA = Schema(("topics", CompactArray(_ID, ("topic", _COMPACT_TEXT), _TAGS)), *_FLAGS, _TAGS)


class MetadataRequest(Request[_Request8 | _Request10]):  # type: ignore[misc]
    """Never creates a topic; aiokafka's own would bring a deleted one back, with one partition."""

    API_KEY = 3

    def __init__(self, topics: Sequence[str] | None, rights: bool = False) -> None:
        self._topics, self._flags = topics, (False, False, rights)

    def build(self, struct: Any) -> Any:
        if struct is _Request8:
            return struct(self._topics, *self._flags)
        topics: list[Any] = [(_NO_ID, name, {}) for name in self._topics or ()]
        return struct(None if self._topics is None else topics, *self._flags, {})


def as_version_1(metadata: Metadata) -> Any:
    """The form that aiokafka's cluster metadata takes."""
    return SimpleNamespace(
        API_VERSION=1,
        brokers=metadata.brokers,
        controller_id=metadata.controller_id,
        topics=[(one.error, name, False, one.partitions) for name, one in metadata.topics.items()],
    )
