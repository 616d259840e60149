"""Reads and writes the API server's JSON, whatever drivers' opaque data is in it.

The server stores that data as it came: not in UTF-8, say, or nested thousands deep. One such claim
must not stop the watch of all, so what cannot be parsed is carried along as bytes.
"""

import re
import secrets
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from tallyard.kubernetes.cluster import Object

# Opaque parameters are copied into allocations, so their numbers must keep every digit.
_parse = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode
_write = msgspec.json.Encoder(decimal_format="number").encode
_ESCAPES = [(sign.encode(), b"\\u%04x" % ord(sign)) for sign in "<>&\u2028\u2029"]
_FAILURES = (ValueError, ArithmeticError, RecursionError)
_TOKEN = re.compile(rb'(?P<opaque>"(?:parameters|data)":\s*{)|"(?:[^"\\]|\\.)*+"|[{}]')


def encode(body: Object) -> bytes:
    """As the server itself spells it. Opaque data that was stored in another spelling would make
    it refuse every later write in JSON, such as a driver's report, as a change of that data."""
    content = _write(body)
    for sign, escape in _ESCAPES:
        content = content.replace(sign, escape)
    return content


def decode(content: bytes) -> Object:
    """Raises msgspec.DecodeError."""
    try:
        return _parse(content)
    except _FAILURES:
        kept, parts, done = {}, [], 0
    for start, end in _opaque_spans(content):
        kept[stand_in := secrets.token_hex(16)] = msgspec.Raw(content[start:end])
        parts += [content[done:start], f'"{stand_in}"'.encode()]
        done = end
    try:
        found: Object = _restored(_parse(b"".join([*parts, content[done:]])), kept)
    except _FAILURES as error:
        raise msgspec.DecodeError(str(error)) from None
    return found


def _opaque_spans(content: bytes) -> Iterator[tuple[int, int]]:
    start = depth = 0
    for token in _TOKEN.finditer(content):
        if depth:
            depth += token[0].endswith(b"{") - (token[0] == b"}")
            if not depth:
                yield start, token.end()
        elif token["opaque"]:
            start, depth = token.end() - 1, 1


def _restored(value: Any, kept: dict[str, msgspec.Raw]) -> Any:
    if isinstance(value, dict):
        return {key: _restored(item, kept) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, kept) for item in value]
    return kept.get(value, value) if isinstance(value, str) else value
