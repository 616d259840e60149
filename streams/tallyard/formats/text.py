"""Text files as people save them: any byte order mark, UTF-16, Windows line ends, gzip, a pipe."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from typing import Any

from tallyard.errors import TallyardError

MAX_LINE_LENGTH = 2**27
MAX_TEXT_LENGTH = 2**29

Path = str | PathLike[str]
"""`-` is standard input."""

_GZIP_MARK = b"\x1f\x8b"
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")
_BLANKS = " \t\r\n\f\v\x1a\xa0\ufeff\u200b"


def name_of(path: Path) -> str:
    return "standard input" if path == "-" else str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Opens a file for reading, and unpacks it if it is gzipped."""
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if stream.peek(2).startswith(_GZIP_MARK):
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        try:
            yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise TallyardError(f"{name_of(path)}: damaged gzip data: {error}") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, stripped, with its number, as soon as it is complete.

    So that one bad line need not end the run, a line that is too long comes cut to
    `MAX_LINE_LENGTH + 1`, and bytes that are not text come as surrogate escapes.
    """
    with _open_text(path) as text:
        number = 0
        while line := text.readline(MAX_LINE_LENGTH + 1):
            number += 1
            if len(line) > MAX_LINE_LENGTH and not line.endswith("\n"):
                while (rest := text.readline(2**20)) and not rest.endswith("\n"):
                    pass
                yield number, line
            elif line := line.strip(_BLANKS):
                # A pipe comes from a program, whose bad bytes are a fault and not a code page.
                yield number, line if line.isascii() or path == "-" else _from_windows(line)


def read_text(path: Path) -> str:
    """The whole file, with plain line ends."""
    with _open_text(path) as stream:
        text = stream.read(MAX_TEXT_LENGTH + 1)
    if len(text) > MAX_TEXT_LENGTH:
        raise TallyardError(f"{name_of(path)}: more than {MAX_TEXT_LENGTH} characters; split it")
    if _UNDECODED.search(text):
        text = "\n".join(map(_from_windows, text.split("\n")))
    if bad := _UNDECODED.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise TallyardError(f"{name_of(path)}:{line}: this is not UTF-8 text; save it as UTF-8")
    return text.lstrip("\ufeff").rstrip("\x1a")


@contextmanager
def _open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as stream:
        encoding = json.detect_encoding(stream.peek(4)[:4])
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        try:
            yield text
        except UnicodeDecodeError:
            raise TallyardError(
                f"{name_of(path)}: damaged or cut {encoding.upper()} text; save it as UTF-8"
            ) from None
        finally:
            if not stream.closed:
                text.detach()  # Or it would close standard input.


def _from_windows(text: str) -> str:
    """Reads bytes that are not UTF-8 as Windows-1252, unless they look like another script."""
    if _UNDECODED.search(text):
        with suppress(UnicodeError):
            data = text.encode(errors="surrogateescape")
            return text if _NOT_WESTERN.search(data) else data.decode("cp1252")
    return text
