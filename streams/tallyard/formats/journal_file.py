"""Journal records in a file: JSON lines, or an Avro container that any Avro tool reads."""

import gzip
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path as FilePath
from typing import Any, Literal

from tallyard.errors import TallyardError
from tallyard.formats.avro_container import MAGIC, Unreadable, read_container, write_container
from tallyard.formats.json_form import record_from_json, shorten, to_json
from tallyard.formats.text import MAX_LINE_LENGTH, Path, name_of, open_bytes, read_lines
from tallyard.model.defaults import restore_defaults
from tallyard.model.record import Record

Format = Literal["avro", "jsonl"]

_ROUND = re.compile(r'"pool":\s*("(?:[^"\\]|\\.)*"),\s*"seq":\s*(\d{1,18}),')
_RECORD_FIELD = re.compile(r'"(events|commands|hash)"')


def read_journal(path: Path) -> Iterator[Record]:
    return (record for _, record in read_placed(path))


def read_placed(path: Path, *, strict: bool = False) -> Iterator[tuple[str, Record]]:
    """Each record with its place in the file. The content tells the format, not the name.

    `strict` refuses fields that reading would drop, and that the hash would therefore not cover.
    """
    name = name_of(path)
    try:
        with open_bytes(path) as stream:
            if stream.peek(len(MAGIC)).startswith(MAGIC):
                yield from read_container(stream, name)
            else:
                yield from _read_json(_lines(stream, path), name, strict)
    except Unreadable:
        raise
    except TallyardError as error:  # Its gzip or its text encoding is damaged.
        raise Unreadable(name, str(error).removeprefix(f"{name}: ")) from None


def _read_json(
    lines: Iterable[tuple[int, str]], name: str, strict: bool
) -> Iterator[tuple[str, Record]]:
    for number, line in lines:
        place = f"{name}:{number}"
        try:
            record = record_from_json(line)
            if strict:
                _refuse_extra_fields(line, record)
        except TallyardError as error:
            raise Unreadable(place, _explained(line, str(error)), _round_in(line)) from None
        yield place, record


def _explained(line: str, error: str) -> str:
    if line in ("{", "[") or line.startswith('[{"format"'):
        return "a journal has one record a line, in no array; `jq -c` can write it so"
    if line.startswith("{") and "truncated" in error:
        return "the line is cut short"
    if line.startswith(("{", "[{")) and '"type"' in line and not _RECORD_FIELD.search(line):
        return (
            "this is an event or a command, not a journal record; "
            "`tallyard simulate --json` and `tallyard export` write journals"
        )
    return error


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


def format_of(path: Path) -> Format:
    return "avro" if ".avro" in FilePath(str(path).lower()).suffixes[-2:] else "jsonl"


def write_journal(path: Path, records: Iterable[Record], form: Format | None = None) -> int:
    """Returns how many were written. A file appears whole and on disk, or not at all."""
    with _writing(path) as out:
        if (form or format_of(path)) == "avro":
            return write_container(out, records)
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
