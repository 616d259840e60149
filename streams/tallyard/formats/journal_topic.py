"""What the journal and snapshots topics hold. `schemas/storage/` documents each field.

A round's record, or a snapshot, may be larger than a Kafka message, so it travels as chunks.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from zlib import crc32

import cramjam

from tallyard.errors import TallyardError
from tallyard.formats.avro.layout import Layout, Unreadable, versions
from tallyard.formats.wire import HEADER_SIZE

FORMAT = 2
"""A worker refuses a later one, and so leaves alone every partition that a later worker has had."""
CHUNK_BYTES = 512 << 10


class Damaged(TallyardError):
    """Stored bytes are not what a worker of this version writes."""


class Chunk(NamedTuple):
    part: int
    parts: int
    checksum: int
    data: bytes


class Gap(NamedTuple):
    lane: str
    unread: int
    resumed: int
    replaced: bool


class Held(NamedTuple):
    pool: str
    kind: str
    partition: int
    offset: int
    value: bytes | None = None


class Checkpoint(NamedTuple):
    partitions: int
    offsets: dict[str, int]
    """The next input to read, by lane. Empty when it marks a take-over."""
    topic_ids: Mapping[str, str] = {}
    gaps: Sequence[Gap] = ()
    set_aside: Mapping[str, str] = {}
    held: Sequence[Held] = ()


class Snapshot(NamedTuple):
    journal_offset: int
    offsets: dict[str, int]
    ledgers: dict[str, bytes]
    topic_ids: Mapping[str, str] = {}
    set_aside: Mapping[str, str] = {}
    held: Sequence[Held] = ()


Envelope = Chunk | Checkpoint | Snapshot


@cache
def _layouts() -> dict[bytes, tuple[type[Envelope], Layout]]:
    kinds = (Chunk, Checkpoint, Snapshot)
    return {one.header: (kind, one) for kind in kinds for one in versions(kind.__name__.lower())}


def pack(envelope: Envelope) -> bytes:
    name = type(envelope).__name__
    layout = versions(name.lower())[-1]
    fields = SimpleNamespace(format=FORMAT, **envelope._asdict())
    return layout.header + layout.writers.record(name)(fields)


def unpack(value: bytes | None) -> Envelope:
    if value and (known := _layouts().get(value[:HEADER_SIZE])):
        kind, layout = known
        with suppress(Unreadable):
            fields = layout.read(value, HEADER_SIZE)
            if 1 <= fields.pop("format") <= FORMAT:
                for name, part in (("gaps", Gap), ("held", Held)):
                    if name in fields:
                        fields[name] = tuple(part(**one) for one in fields[name])
                return kind(**fields)
    raise Damaged("the message is damaged, foreign, or from a later version of Tallyard")


def is_checkpoint(value: bytes | None) -> bool:
    known = _layouts().get((value or b"")[:HEADER_SIZE])
    return known is not None and known[0] is Checkpoint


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
