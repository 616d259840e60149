"""Reads events. Bad input never raises: it becomes an `Invalid`, which the engine rejects."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from tallyard.formats import wire
from tallyard.formats.avro.layout import Unreadable
from tallyard.formats.avro.reader import parse_amounts
from tallyard.formats.avro.writer import DoesNotFit
from tallyard.formats.json_form import UNREADABLE, json_decoder, shorten, to_json
from tallyard.formats.reasons import event_types, explain, without_nulls
from tallyard.formats.text import MAX_LINE_LENGTH, Path, read_lines
from tallyard.model.events import DEFAULT_REFUSE_MS, Decline, InputEvent, Invalid
from tallyard.model.values import (
    EXCERPT_LENGTH,
    MAX_DEPTH,
    MAX_EVENT_BYTES,
    Duration,
    Name,
    Time,
)

DEFAULT_POOL = "default"

_TOO_LARGE = f"an event may have at most {MAX_EVENT_BYTES} bytes (1 MB)"
_TOO_DEEP = f"an event may be nested at most {MAX_DEPTH} deep"
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = dict(zip(b"[]{}", (1, -1, 1, -1), strict=True))
_BETWEEN_ITEMS = re.compile(r"\s*([,\]]|)\s*")

_events = json_decoder(InputEvent)
_items = msgspec.json.Decoder(list[Raw])
_fields = msgspec.json.Decoder(dict[str, Raw])


class Round(NamedTuple):
    """One line of a file."""

    pool: str
    time: int
    """The highest that its events give, or 0."""
    events: tuple[InputEvent | Invalid, ...]


def read_event(
    value: bytes | None, source: wire.SchemaSource | None = None
) -> InputEvent | Invalid:
    """Reads the value of a Kafka record, in Avro or JSON. Only `source` can raise."""
    if value and wire.is_avro(value):
        return _read_avro(value, source)
    data = (value or b"").removeprefix(BOM_UTF8)
    event = _read_json(data, DEFAULT_POOL)
    if not isinstance(event, Invalid):
        try:
            wire.encode(event)  # One that the journal could not hold would stop its pool for ever.
        except (DoesNotFit, OverflowError, TypeError):
            reason = "holds a value that its Avro schema cannot, such as a number past 64 bits"
            return _invalid(reason, _readable_fields(data), _excerpt(data), DEFAULT_POOL)
    return event


def names_a_pool(value: bytes) -> bool:
    """False for a JSON event that leaves its pool to the default."""
    return (
        wire.is_avro(value)
        or _readable_fields(value.removeprefix(BOM_UTF8)).get("pool") is not None
    )


def _read_avro(value: bytes, source: wire.SchemaSource | None) -> InputEvent | Invalid:
    layout = None
    try:
        layout, start = wire.layout_of(value, source)
        if len(value) > MAX_EVENT_BYTES:
            raise Unreadable(f"{_TOO_LARGE}; this one has {len(value)}")
        fields = layout.read(value, start)
    except Unreadable as error:
        fields, reason = layout.read_leading(value, start) if layout else {}, str(error)
    else:
        tag = fields.get("type")
        kind = event_types().get(tag) if type(tag) is str else None
        try:
            if kind is not None:
                return cast("InputEvent", msgspec.convert(fields, kind.cls, dec_hook=parse_amounts))
            reason = explain("", _if_text(tag))
        except msgspec.ValidationError as error:
            reason = explain(str(error), tag)
    return _invalid(reason, fields, value[: EXCERPT_LENGTH // 2].hex(), DEFAULT_POOL)


def event_from(fields: Mapping[str, object]) -> InputEvent | Invalid:
    """Reads an event from Python data in its JSON form."""
    try:
        data = to_json(fields)
        if b"null" in data:
            data = to_json(_with_nan_spelt(fields))
    except (*UNREADABLE, TypeError, NotImplementedError) as error:
        return Invalid(reason=f"holds a value that JSON has no form for: {shorten(error)}")
    return _read_json(data, DEFAULT_POOL)


def _with_nan_spelt(value: object) -> object:
    """msgspec would write null, which means that a field is absent."""
    if isinstance(value, dict):
        return {key: _with_nan_spelt(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_with_nan_spelt, value)]
    return Raw(json.dumps(value)) if isinstance(value, float) else value


def read_rounds(path: Path) -> Iterator[tuple[int, Round]]:
    """Yields each round of a file, with its line number."""
    for number, line in read_lines(path):
        yield number, read_round(line)


def read_round(line: str) -> Round:
    """Reads an event, or an array of events of one pool."""
    if len(line) > MAX_LINE_LENGTH:
        return _unreadable(f"a line may have at most {MAX_LINE_LENGTH} characters", line)
    data = line.encode(errors="surrogatepass")
    if not line.lstrip().startswith("["):
        event = _read_json(data, DEFAULT_POOL)
        return Round(event.pool, event.time or 0, (event,))
    try:
        parts = _split(data, line)
    except RecursionError:
        return _unreadable(_TOO_DEEP, line)
    except ValueError as error:
        return _unreadable(_not_json(error), line)
    # A bad event whose pool is unknown belongs to the pool of its neighbours.
    events = [_read_json(part, "") for part in parts]
    pools = {event.pool for event in events}
    pool, *others = sorted(pools - {""}) or [DEFAULT_POOL]
    if others:
        names = shorten(f"{pool!r} and {others[0]!r}", 2 * EXCERPT_LENGTH)
        return _unreadable(f"pool: the events of a line must share one pool, not {names}", line)
    if "" in pools:
        events = [_in_pool(event, pool) for event in events]
    return Round(pool, max([event.time or 0 for event in events], default=0), tuple(events))


def _in_pool(event: InputEvent | Invalid, pool: str) -> InputEvent | Invalid:
    return event if event.pool else replace(event, pool=pool)


def _unreadable(reason: str, line: str) -> Round:
    start = line[:EXCERPT_LENGTH].encode(errors="surrogatepass")
    return Round(DEFAULT_POOL, 0, (Invalid(reason=reason, excerpt=_excerpt(start)),))


def _split(data: bytes, line: str) -> list[bytes]:
    """The items of a JSON array, each as it was written."""
    try:
        return [bytes(item) for item in _items.decode(data)]
    except UNREADABLE:
        pass
    # Python's parser gets past NaN and broken text, so only the event that holds them is lost.
    parser = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    parser.decode(line)
    items, position = [], line.index("[") + 1
    while (gap := _BETWEEN_ITEMS.match(line, position)) and gap[1] != "]":
        position = parser.raw_decode(line, gap.end())[1]
        items.append(line[gap.end() : position].encode(errors="surrogatepass"))
    return items


def _read_json(data: bytes, pool_if_unknown: str) -> InputEvent | Invalid:
    if len(data) > MAX_EVENT_BYTES:
        # A reader of lines keeps only one byte too many.
        size = "more" if len(data) == MAX_EVENT_BYTES + 1 else len(data)
        reason = f"{_TOO_LARGE}; this one has {size}"
    elif len(data) > 2 * MAX_DEPTH and _is_too_deep(data):
        reason = _TOO_DEEP
    else:
        try:
            event: InputEvent = _events.decode(data)
        except UNREADABLE:
            outcome = _read_again(data)
            if not isinstance(outcome, str):
                return outcome
            reason = outcome
        else:
            return event
    return _invalid(reason, _readable_fields(data), _excerpt(data), pool_if_unknown)


def _is_too_deep(data: bytes) -> bool:
    if data.count(b"{") + data.count(b"[") <= MAX_DEPTH:
        return False
    outside_strings = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    brackets = b"".join(outside_strings).translate(None, _NOT_BRACKETS)
    return max(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets)), default=0) > MAX_DEPTH


def _read_again(data: bytes) -> InputEvent | str:
    """The slow way, which takes null for absent and 1.0 for 1; or else the reason why it fails."""
    constants: list[str] = []

    def note(constant: str) -> str:
        constants.append(constant)
        return constant

    try:
        # Numbers stay as they were written, so that none loses a digit on the way back to JSON.
        fields = json.loads(data.decode(), parse_int=Raw, parse_float=_raw, parse_constant=note)
    except RecursionError:
        return _TOO_DEEP
    except ValueError as error:
        return _not_json(error)
    if not isinstance(fields, dict):
        return 'an event is a JSON object, such as {"type": "release", "claim": "a"}'
    tag = fields.get("type")
    if not isinstance(tag, str) or tag not in event_types():
        return explain("", bytes(tag).decode() if isinstance(tag, Raw) else _if_text(tag))
    try:
        event: InputEvent = _events.decode(to_json(without_nulls(fields, event_types()[tag])))
    except UnicodeError:
        return "a string holds half of a surrogate pair; give valid Unicode"
    except UNREADABLE as error:
        return explain(str(error), tag)
    return f"{constants[0]} is not a JSON value; give a finite number" if constants else event


def _raw(number: str) -> Raw:
    """Data frames and spreadsheets write whole numbers with a point."""
    whole, _, decimals = number.partition(".")
    return Raw(whole if decimals and not decimals.strip("0") else number)


def _if_text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _not_json(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        if error.doc.strip() in ("[", "{"):
            return "not JSON: an event must stand on one line; `jq -c` puts it so"
        return f"not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return "not JSON: the text is not UTF-8"


def _readable_fields(data: bytes) -> dict[str, Any]:
    """What can still be read of a bad event's top level."""
    try:
        written = _fields.decode(data)
        names = (
            "type",
            "pool",
            "time",
            "id",
            "sender",
            "claim",
            "framework",
            "offers",
            "refuse_ms",
        )
        return {name: msgspec.json.decode(written[name]) for name in names if name in written}
    except UNREADABLE:
        pass
    try:
        fields = json.loads(data.decode(errors="surrogateescape"), parse_int=_short_int)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _short_int(text: str) -> int | None:
    return int(text) if len(text) < 20 else None


def _invalid(reason: str, fields: dict[str, Any], start: str, pool_if_unknown: str) -> Invalid:
    declines, sender = None, _valid(fields.get("sender"), Name)
    # With its sender unreadable, it would pass for a trusted producer's.
    is_accept = fields.get("type") == "accept" and sender == fields.get("sender")
    if is_accept and (framework := _valid(fields.get("framework"), Name)):
        listed = fields.get("offers")
        offers = [name for name in listed[:4096] if _is_name(name)] if type(listed) is list else []
        refuse_ms = _valid(fields.get("refuse_ms"), Duration)
        declines = Decline(
            framework=framework,
            offers=tuple(offers),
            refuse_ms=DEFAULT_REFUSE_MS if refuse_ms is None else refuse_ms,
        )
    return Invalid(
        pool=_valid(fields.get("pool"), Name) or pool_if_unknown,
        time=_valid(fields.get("time"), Time),
        id=_valid(fields.get("id"), Name),
        sender=sender,
        reason=reason,
        claim=_valid(fields.get("claim"), Name),
        excerpt=start,
        declines=declines,
    )


def _is_name(value: object) -> bool:
    return _valid(value, Name) is not None


def _valid(value: object, kind: Any) -> Any:
    try:
        plain = type(value) in (str, int)
        return msgspec.json.decode(to_json(value), type=kind) if plain else None
    except UNREADABLE:
        return None


def _excerpt(data: bytes) -> str:
    return data[:EXCERPT_LENGTH].decode(errors="backslashreplace")[:EXCERPT_LENGTH]
