"""The JSON form of messages. `events.py` reads events, which need more care."""

from decimal import Decimal
from typing import Any

import msgspec

from tallyard.errors import TallyardError
from tallyard.model.record import FORMAT_VERSION, Record
from tallyard.model.resources import decode_hook, encode_hook

UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)
"""What msgspec raises for bad input."""

_encoder = msgspec.json.Encoder(enc_hook=encode_hook, decimal_format="number")


def to_json(message: object) -> bytes:
    """One line, without its end."""
    return _encoder.encode(message)


def json_decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    """A decoder that knows resources, and keeps every digit of their amounts."""
    return msgspec.json.Decoder(kind, dec_hook=decode_hook, float_hook=_float_if_exact)


def _float_if_exact(text: str) -> float | str:
    """A number that no float can hold stays text, which is a valid quantity too."""
    number = float(text)
    shortest = repr(number)
    try:
        return number if shortest == text or Decimal(shortest) == Decimal(text) else text
    except ArithmeticError:
        return text


_records = json_decoder(Record)


class _Versioned(msgspec.Struct):
    format: int = FORMAT_VERSION


def record_from_json(line: bytes | str) -> Record:
    try:
        record: Record = _records.decode(line)
    except UNREADABLE as error:
        check_format(_format_of(line))
        raise TallyardError(f"not a journal record: {shorten(error)}") from None
    check_format(record.format)
    return record


def _format_of(line: bytes | str) -> int:
    try:
        return msgspec.json.decode(line, type=_Versioned).format
    except UNREADABLE:
        return FORMAT_VERSION


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise TallyardError(
            f"a journal record has format {shorten(version)}, and this version reads up to "
            f"{FORMAT_VERSION}; upgrade Tallyard"
        )


def shorten(message: object, most: int = 300) -> str:
    """A library's message, which may quote any amount of input, as one short line."""
    text = str(message)
    if len(text) > most:
        text = f"{text[: most * 2 // 3]}...{text[-most // 3 :]}"
    return text if text.isprintable() else repr(text)[1:-1]
