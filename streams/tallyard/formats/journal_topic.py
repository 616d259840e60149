"""What the journal and snapshots topics hold. `schemas/storage/` documents each field.

A round's record, or a snapshot, may be larger than a Kafka message, so it travels as chunks.
"""

import io
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import cramjam
import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tallyard.errors import TallyardError
from tallyard.formats.schemas import standalone

FORMAT = 1
CHUNK_BYTES = 512 << 10
_HEADER_BYTES = 10


class Damaged(TallyardError):
    """Stored bytes are not what a worker of this version writes."""


class Chunk(NamedTuple):
    part: int
    parts: int
    checksum: int
    data: bytes


class Checkpoint(NamedTuple):
    partitions: int
    offsets: dict[str, int]
    """The next input to read, by kind of topic. Empty when it marks a take-over."""


class Snapshot(NamedTuple):
    journal_offset: int
    offsets: dict[str, int]
    ledgers: dict[str, bytes]


Envelope = Chunk | Checkpoint | Snapshot


@cache
def _schemas() -> dict[type[Envelope], tuple[bytes, Any]]:
    found: dict[type[Envelope], tuple[bytes, Any]] = {}
    for kind in (Chunk, Checkpoint, Snapshot):
        schema = fastavro.parse_schema(standalone(kind.__name__.lower()))
        name = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
        found[kind] = b"\xc3\x01" + bytes.fromhex(name), schema
    return found


def pack(envelope: Envelope) -> bytes:
    header, schema = _schemas()[type(envelope)]
    out = io.BytesIO()
    out.write(header)
    fastavro.schemaless_writer(out, schema, {"format": FORMAT, **envelope._asdict()})
    return out.getvalue()


def unpack(value: bytes | None) -> Envelope:
    source = io.BytesIO(value or b"")
    start = source.read(_HEADER_BYTES)
    for kind, (header, schema) in _schemas().items():
        if start == header:
            try:
                fields: Any = fastavro.schemaless_reader(source, schema, None)
            except (EOFError, IndexError, ValueError, OverflowError, MemoryError):
                break
            if fields.pop("format") == FORMAT and not source.read(1):
                return kind(**fields)
    raise Damaged("the message is damaged, foreign, or from a later version of Tallyard")


def split(whole: bytes) -> list[bytes]:
    """The messages that carry an encoded record or snapshot."""
    data = bytes(cramjam.zstd.compress(whole, level=1))
    starts, checksum = range(0, len(data), CHUNK_BYTES), crc32(data)
    return [
        pack(Chunk(part, len(starts), checksum, data[start : start + CHUNK_BYTES]))
        for part, start in enumerate(starts)
    ]


def join(chunks: Sequence[Chunk]) -> bytes:
    if [(c.part, c.parts) for c in chunks] != [(n, len(chunks)) for n in range(len(chunks))]:
        raise Damaged("a chunk is missing or out of place")
    data = b"".join(chunk.data for chunk in chunks)
    if {chunk.checksum for chunk in chunks} != {crc32(data)}:
        raise Damaged("the checksum does not match")
    try:
        return bytes(cramjam.zstd.decompress(data))
    except cramjam.DecompressionError:
        raise Damaged("the chunks cannot be decompressed") from None
