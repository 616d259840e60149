"""Journal records in an Avro container, which any Avro tool reads."""

import io
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import cramjam
from avro.errors import AvroException
from avro.io import BinaryDecoder, BinaryEncoder, DatumReader, DatumWriter

from tallyard.errors import TallyardError
from tallyard.formats import schemas, wire
from tallyard.formats.json_form import shorten
from tallyard.model.record import Record

MAGIC = b"Obj\x01"
MAX_BLOCK_BYTES = 2**30
_BLOCK_BYTES = 256 << 10
_SYNC_BYTES = 16
_METADATA = schemas.parse({"type": "map", "values": "bytes"})
_UNDECODABLE = (EOFError, IndexError, ValueError, OverflowError, MemoryError, zlib.error)


class Unreadable(TallyardError):
    """The file stops making sense here. `round` is the pool and seq, if the remains show them."""

    def __init__(self, place: str, reason: str, round: tuple[str, int] | None = None) -> None:
        super().__init__(f"{place}: {reason}")
        self.place, self.reason, self.round = place, reason, round


def read_container(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, Record]]:
    place = f"{name}, header"
    try:
        _take(stream, len(MAGIC))
        metadata = _read_metadata(stream)
        sync = _take(stream, _SYNC_BYTES)
        read = wire.record_reader(json.loads(metadata.get("avro.schema", b"")))
        unpack = _unpacker(metadata.get("avro.codec", b"null"))
        blocks = 0
        while stream.peek(1):
            blocks += 1
            place = f"{name}, block {blocks}"
            count, data = _read_block(stream, sync)
            data, position = unpack(data), 0
            for _ in range(count):
                record, position = read(data, position)
                yield place, record
            if position != len(data):
                raise ValueError("the block holds more than its count says")
    except EOFError:
        raise Unreadable(place, "the file is cut short") from None
    except (*_UNDECODABLE, RecursionError, cramjam.DecompressionError) as error:
        raise Unreadable(place, f"damaged Avro: {shorten(error)}") from None
    except TallyardError as error:
        raise Unreadable(place, str(error)) from None


def _read_metadata(stream: io.BufferedReader) -> Any:
    try:
        return DatumReader(_METADATA).read(BinaryDecoder(stream))
    except AvroException as error:
        raise (ValueError(error) if stream.peek(1) else EOFError) from None


def _read_block(stream: IO[bytes], sync: bytes) -> tuple[int, bytes]:
    count, size = _read_long(stream), _read_long(stream)
    if count < 0 or not 0 <= size <= MAX_BLOCK_BYTES:
        raise ValueError(f"a block cannot hold {count} records in {size} bytes")
    data = _take(stream, size)
    if _take(stream, _SYNC_BYTES) != sync:
        raise ValueError("the block does not end in the file's marker")
    return count, data


def _read_long(stream: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = _take(stream, 1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return (number >> 1) ^ -(number & 1)
    raise ValueError("a number has more than 64 bits")


def _take(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _unpacker(codec: bytes) -> Callable[[bytes], bytes]:
    known: dict[bytes, Callable[[bytes], bytes]] = {
        b"null": bytes,
        b"deflate": _inflate,
        b"zstandard": _unzstd,
        b"snappy": _unsnappy,
    }
    if codec not in known:
        raise ValueError(f"the codec {codec[:20]!r} is not null, deflate, zstandard or snappy")
    return known[codec]


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj(wbits=-15)
    whole = inflater.decompress(data, MAX_BLOCK_BYTES)
    if not inflater.eof:
        raise ValueError(f"the block is incomplete, or holds over {MAX_BLOCK_BYTES} bytes")
    return whole


def _unzstd(data: bytes) -> bytes:
    """A frame need not say its size, so it is given more and more room."""
    size = 16 * len(data) + _BLOCK_BYTES
    while True:
        room = bytearray(min(size, MAX_BLOCK_BYTES))
        try:
            return bytes(memoryview(room)[: cramjam.zstd.decompress_into(data, room)])
        except cramjam.DecompressionError as error:
            if size >= MAX_BLOCK_BYTES or "whole buffer" not in str(error):
                raise
        size *= 8


def _unsnappy(data: bytes) -> bytes:
    if cramjam.snappy.decompress_raw_len(data[:-4]) > MAX_BLOCK_BYTES:
        raise ValueError(f"the block holds over {MAX_BLOCK_BYTES} bytes")
    return bytes(cramjam.snappy.decompress_raw(data[:-4]))


def write_container(out: IO[bytes], records: Iterable[Record]) -> int:
    schema = json.dumps(schemas.standalone("record"), separators=(",", ":")).encode()
    sync = os.urandom(_SYNC_BYTES)
    out.write(MAGIC)
    encoder = BinaryEncoder(out)
    DatumWriter(_METADATA).write({"avro.schema": schema, "avro.codec": b"deflate"}, encoder)
    out.write(sync)
    total = 0
    for bodies in _blocks(records):
        encoder.write_long(len(bodies))
        encoder.write_bytes(zlib.compress(b"".join(bodies), wbits=-15))
        out.write(sync)
        total += len(bodies)
    return total


def _blocks(records: Iterable[Record]) -> Iterator[list[bytes]]:
    bodies: list[bytes] = []
    size = 0
    for record in records:
        bodies.append(wire.encode_body(record))
        size += len(bodies[-1])
        if size >= _BLOCK_BYTES:
            yield bodies
            bodies, size = [], 0
    if bodies:
        yield bodies
