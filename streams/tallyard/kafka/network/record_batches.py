"""Opens fetched record batches, whatever a producer has put in them.

aiokafka's own reader raises for a header name that is not UTF-8, which brokers accept, and
decompresses without a limit. Either would stop a partition for good.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import aiokafka.consumer.fetcher
import cramjam
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint
from aiokafka.structs import TopicPartition

MOST_EXPANDED_BYTES = 16 << 20
MOST_RECORDS = 300_000
UNREADABLE_BATCH = b"unreadable Kafka batch: "
"""Starts the value that stands in for a batch. The reason, a line break and the batch follow."""

_PREFIX = struct.Struct(">qiibIhiqq")
"""Base offset, length, epoch, magic, CRC, attributes, last offset delta, first and last time."""
_HEADER_BYTES, _LENGTH_ENDS, _ATTRIBUTES_END = 61, 12, 23
_CODEC, _LOG_APPEND_TIME = 0x07, 0x08
_LARGE_RECORD = 16 << 10
_MOST_KEY_BYTES, _MOST_HEADER_BYTES, _MOST_HEADERS = 1024, 4096, 16
_XERIAL = b"\x82SNAPPY\0"
_STREAMS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}
_DAMAGED = (CorruptRecordException, cramjam.DecompressionError, ValueError, IndexError, OSError)


class Message(Protocol):
    """An aiokafka consumer record."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


def committed_messages(
    place: tuple[str, int], offset: int, data: bytes, aborted: Sequence[tuple[int, int]] | None
) -> tuple[list[Message], int]:
    """Those of a fetch from `offset` on, and the offset to fetch next."""
    records = PartitionRecords(
        TopicPartition(*place), _Batches(data), aborted, offset, None, None, True, READ_COMMITTED
    )
    return list(records), records.next_fetch_offset


class _Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp_type: int = 0
    checksum: None = None


class _Batches:
    """Stands in for aiokafka's `MemoryRecords`: one partition's part of a fetch response."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0
        self.expanded = 0

    def size_in_bytes(self) -> int:
        return len(self._data)

    def has_next(self) -> bool:
        """What is left once the limit is reached is fetched again."""
        return self._end() <= len(self._data) and self.expanded < MOST_EXPANDED_BYTES

    def next_batch(self) -> Any:
        start, self._at = self._at, self._end()
        data = self._data[start : self._at]
        batch = MemoryRecords(data).next_batch()
        is_plain = isinstance(batch, DefaultRecordBatch) and not batch.is_control_batch
        return _Batch(batch, data, self) if is_plain else batch

    def _end(self) -> int:
        length = self._data[self._at + 8 : self._at + _LENGTH_ENDS]
        return self._at + _LENGTH_ENDS + int.from_bytes(length)


class _Batch:
    is_control_batch = False

    def __init__(self, batch: Any, data: bytes, fetch: _Batches) -> None:
        self._batch, self._data, self._fetch = batch, data, fetch
        self.validate_crc, self.is_transactional = batch.validate_crc, batch.is_transactional
        self.base_offset, self.next_offset = batch.base_offset, batch.next_offset
        self.producer_id = batch.producer_id

    def __iter__(self) -> Iterator[Any]:
        try:
            return iter(self._records())
        except _DAMAGED as error:
            value = UNREADABLE_BATCH + " ".join(str(error).split()).encode() + b"\n" + self._data
            time = max(0, _PREFIX.unpack_from(self._data)[-1])
            return iter([_Record(self.next_offset - 1, time, None, value, [])])

    def _records(self) -> list[Any]:
        data, batch = self._data, self._batch
        if self.next_offset - self.base_offset > MOST_RECORDS:
            raise ValueError(f"it has over {MOST_RECORDS:,} records")
        attributes = data[_ATTRIBUTES_END - 1]
        if codec := attributes & _CODEC:
            header = bytearray(data[:_HEADER_BYTES])
            header[_ATTRIBUTES_END - 1] &= ~_CODEC
            data = bytes(header) + _expand(codec, data[_HEADER_BYTES:])
            batch = DefaultRecordBatch(data)
            self._fetch.expanded += len(data)
        if len(data) < _LARGE_RECORD * (self.next_offset - self.base_offset):
            try:
                records = list(batch)
            except _DAMAGED:
                pass
            else:
                if attributes & _LOG_APPEND_TIME or all(one.timestamp for one in records):
                    return records
        return [*_read_leniently(data)]


def _read_leniently(data: bytes) -> Iterator[_Record]:
    """Mends header names and missing timestamps, and drops oversized keys and headers."""
    base, *_, attributes, _, first_time, last_time = _PREFIX.unpack_from(data)
    buffer, at = bytearray(data), _HEADER_BYTES

    def number() -> int:
        nonlocal at
        value, at = decode_varint(buffer, at)
        return int(value)

    def blob() -> bytes | None:
        nonlocal at
        if (size := number()) < 0:
            return None
        at += size
        return data[at - size : at]

    while at < len(data):
        if (length := number()) <= 0 or (end := at + length) > len(data):
            raise ValueError("a record has a wrong length")
        at += 1
        time, offset, key, value = first_time + number(), base + number(), blob(), blob()
        headers = []
        for _ in range(number()):
            name, content = blob() or b"", blob()
            if len(name) + len(content or b"") <= _MOST_HEADER_BYTES:
                headers.append((name.decode(errors="replace"), content))
        at, time = end, last_time if attributes & _LOG_APPEND_TIME else time
        yield _Record(
            offset, max(0, time), key and key[:_MOST_KEY_BYTES], value, headers[-_MOST_HEADERS:]
        )


def _expand(codec: int, data: bytes) -> bytes:
    too_large = f"it is damaged, or expands to over {MOST_EXPANDED_BYTES >> 20} MiB"
    if codec not in _STREAMS:
        blocks = [*_snappy_blocks(data)]
        if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > MOST_EXPANDED_BYTES:
            raise ValueError(too_large)
        return b"".join(bytes(cramjam.snappy.decompress_raw(block)) for block in blocks)
    room = 16 * len(data)
    while True:
        buffer = bytearray(min(room, MOST_EXPANDED_BYTES))
        try:
            return bytes(buffer[: _STREAMS[codec].decompress_into(data, buffer)])
        except _DAMAGED:
            if room >= MOST_EXPANDED_BYTES:
                raise ValueError(too_large) from None
            room = 16 * room + 1


def _snappy_blocks(data: bytes) -> Iterator[bytes]:
    """Java writes blocks with their lengths, after a header of 16 bytes; librdkafka one block."""
    if not data.startswith(_XERIAL):
        yield data
        return
    at = 16
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        yield data[start:at]


def install() -> None:
    """aiokafka has no hook for this, so it holds for every consumer in the process."""
    aiokafka.consumer.fetcher.MemoryRecords = _Batches
