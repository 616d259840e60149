"""Journal records in a file: JSON lines, or an Avro container that any Avro tool reads."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path as FilePath
from typing import IO, Any, Literal

import cramjam
import fastavro

from tallyard.errors import TallyardError
from tallyard.formats import schemas, wire
from tallyard.formats.json_form import record_from_json, shorten, to_json
from tallyard.formats.text import MAX_LINE_LENGTH, Path, name_of, open_bytes, read_lines
from tallyard.model.defaults import restore_defaults
from tallyard.model.record import Record

Format = Literal["avro", "jsonl"]

MAX_BLOCK_BYTES = 2**30
_BLOCK_BYTES = 256 << 10
_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_METADATA = {"type": "map", "values": "bytes"}
_ROUND = re.compile(r'"pool":\s*("(?:[^"\\]|\\.)*"),\s*"seq":\s*(\d{1,18}),')
_UNDECODABLE = (EOFError, IndexError, ValueError, OverflowError, MemoryError, zlib.error)


class Unreadable(TallyardError):
    """The file stops making sense here. `round` is the pool and seq, if the remains show them."""

    def __init__(self, place: str, reason: str, round: tuple[str, int] | None = None) -> None:
        super().__init__(f"{place}: {reason}")
        self.place, self.reason, self.round = place, reason, round


def read_journal(path: Path) -> Iterator[Record]:
    return (record for _, record in read_placed(path))


def read_placed(path: Path, *, strict: bool = False) -> Iterator[tuple[str, Record]]:
    """Each record with its place in the file. The content tells the format, not the name.

    `strict` refuses fields that reading would drop, and that the hash would therefore not cover.
    """
    with open_bytes(path) as stream:
        if stream.peek(len(_MAGIC)).startswith(_MAGIC):
            yield from _read_container(stream, name_of(path))
            return
        for number, line in _lines(stream, path):
            place = f"{name_of(path)}:{number}"
            try:
                record = record_from_json(line)
                if strict:
                    _refuse_extra_fields(line, record)
            except TallyardError as error:
                cut = line.startswith("{") and "truncated" in str(error)
                reason = "the line is cut short" if cut else str(error)
                raise Unreadable(place, reason, _round_in(line)) from None
            yield place, record


def _lines(stream: io.BufferedReader, path: Path) -> Iterator[tuple[int, str]]:
    if stream is sys.stdin.buffer or (path != "-" and os.path.isfile(path)):
        return read_lines(path)
    # A pipe cannot be opened again, and has lost what was peeked at.
    lines = enumerate(iter(lambda: stream.readline(MAX_LINE_LENGTH), b""), 1)
    return ((n, line.decode("utf-8-sig", "replace").strip()) for n, line in lines if line.strip())


def _refuse_extra_fields(line: str, record: Record) -> None:
    if to_json(record) == line.encode(errors="replace"):
        return
    for written, command in zip(json.loads(line)["commands"], record.commands, strict=True):
        if extra := written.keys() - {"type", *command.__struct_encode_fields__}:
            raise TallyardError(
                f"command {command.seq} has the unknown field `{shorten(min(extra), 60)}`: "
                "it was edited, or comes from a later version of Tallyard"
            )


def _round_in(line: str) -> tuple[str, int] | None:
    found = _ROUND.search(line[: max(0, line.find('"events"')) or 4096])
    with suppress(ValueError):
        return found and (json.loads(found[1]), int(found[2]))
    return None


def _read_container(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, Record]]:
    place = f"{name}, header"
    try:
        _take(stream, len(_MAGIC))
        metadata: Any = fastavro.schemaless_reader(stream, _METADATA, None)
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
        b"zstandard": lambda data: bytes(cramjam.zstd.decompress(data)),
        b"snappy": lambda data: bytes(cramjam.snappy.decompress_raw(data[:-4])),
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


def format_of(path: Path) -> Format:
    return "avro" if ".avro" in FilePath(path).suffixes[-2:] else "jsonl"


def write_journal(path: Path, records: Iterable[Record], form: Format | None = None) -> int:
    """Returns how many were written. A file appears whole and on disk, or not at all."""
    with _writing(path) as out:
        if (form or format_of(path)) == "avro":
            return _write_container(out, records)
        count = 0
        for record in records:
            restore_defaults((record,))
            out.write(to_json(record) + b"\n")
            count += 1
        return count


@contextmanager
def _writing(path: Path) -> Iterator[Any]:
    if path == "-":
        yield sys.stdout.buffer
        return
    target = FilePath(path).resolve()
    if target.exists() and not target.is_file():
        with open(path, "wb") as device:
            yield device
        return
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with draft.open("xb") as out:
            if target.suffix == ".gz":
                with gzip.GzipFile("", "wb", 6, out, mtime=0) as packed:
                    yield packed
            else:
                yield out
            out.flush()
            os.fsync(out.fileno())
        draft.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _sync_folder(folder: FilePath) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _write_container(out: IO[bytes], records: Iterable[Record]) -> int:
    schema = json.dumps(schemas.standalone("record"), separators=(",", ":")).encode()
    sync = os.urandom(_SYNC_BYTES)
    out.write(_MAGIC)
    fastavro.schemaless_writer(out, _METADATA, {"avro.schema": schema, "avro.codec": b"deflate"})
    out.write(sync)
    total = 0
    for bodies in _blocks(records):
        fastavro.schemaless_writer(out, "long", len(bodies))
        fastavro.schemaless_writer(out, "bytes", zlib.compress(b"".join(bodies), wbits=-15))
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
