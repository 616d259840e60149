"""How a message of an input topic becomes an event. Workers and the audit share this."""

from tallyard.errors import TallyardError
from tallyard.formats.events import read_event
from tallyard.formats.json_form import to_json
from tallyard.formats.wire import SchemaSource
from tallyard.kafka.connection import FROM
from tallyard.kafka.network.record_batches import UNREADABLE_BATCH
from tallyard.kafka.reader import Message
from tallyard.kafka.topics import sender_of
from tallyard.model.events import InputEvent, Invalid, JournalEvent, set_sender, topic_of
from tallyard.model.record import Source
from tallyard.model.values import MAX_EVENT_BYTES, excerpt

ORIGIN = "tallyard-origin"
"""Header, `PARTITION:OFFSET`: a worker passed this message on from there, on the same topic."""
AFTER = "tallyard-after"
"""Header, `KIND:OFFSET`: take this message after that one, of the same partition number."""


def read_input(
    kind: str, value: bytes | None, schemas: SchemaSource | None
) -> InputEvent | Invalid:
    """An event counts only on its own topic, or else rights to the topics would mean nothing."""
    event = _read(value, schemas)
    if kind.startswith(FROM):
        set_sender(event, sender_of(kind))  # The engine refuses what a sender may not send.
    elif not isinstance(event, Invalid) and topic_of(event) != kind:
        tag = event.__struct_config__.tag
        return Invalid(
            pool=event.pool,
            sender=event.sender,
            reason=f"type: `{tag}` belongs on the {topic_of(event)} topic, not on {kind}",
            claim=getattr(event, "claim", None),
        )
    return event


def _read(value: bytes | None, schemas: SchemaSource | None) -> InputEvent | Invalid:
    if not value:
        return Invalid(reason="the record's value is null or empty; give an event in JSON or Avro")
    try:
        event = read_event(value, schemas)
    except TallyardError:
        raise
    except Exception as error:  # A bug in a reader must not stop the partition for ever.
        return Invalid(reason=internal_error(error))
    if isinstance(event, Invalid) and value.startswith(UNREADABLE_BATCH):
        return Invalid(reason=value[:200].partition(b"\n")[0].decode(errors="replace"))
    return event


def is_oversized(value: bytes | None) -> bool:
    return len(value or b"") > MAX_EVENT_BYTES


def to_carry(event: JournalEvent, value: bytes | None) -> bytes:
    """What is passed on, or held, for a value that reads as `event`: mostly the value itself.

    An oversized one may not fit in a message. Its stand-in has all that the reject needs, and
    spaces up to one byte too many, so that any version rejects it in the same pool.
    """
    if not (isinstance(event, Invalid) and is_oversized(value)):
        return value or b""
    names = ("pool", "time", "id", "sender", "claim")
    fields = {name: given for name in names if (given := getattr(event, name)) is not None}
    text = to_json(fields)
    if declined := event.declines:
        more = {name: getattr(declined, name) for name in ("framework", "offers", "refuse_ms")}
        whole = to_json({"type": "accept"} | fields | more)
        text = text if is_oversized(whole) else whole
    return text.ljust(MAX_EVENT_BYTES + 1)


def internal_error(error: Exception) -> str:
    return f"internal error, please report it: {excerpt(repr(error))}"


def pointer(message: Message, header: str) -> tuple[str, int] | None:
    """The two halves of an `ORIGIN` or `AFTER` header, if it is there and well formed."""
    for name, value in message.headers:
        if name == header and value:
            where, _, offset = value.partition(b":")
            if where.isalnum() and len(where) < 10 and offset.isdigit() and len(offset) < 19:
                return where.decode(), int(offset)
    return None


def origin_of(message: Message) -> Source:
    """Where it was passed on from, by its own word; or else where it is."""
    if message.headers and (origin := pointer(message, ORIGIN)) and origin[0].isdigit():
        return message.topic, int(origin[0]), origin[1]
    return message.topic, message.partition, message.offset


def source_of(kind: str, message: Message) -> Source:
    """What the journal says that it came from. A sender's word counts for nothing there."""
    if message.headers and not kind.startswith(FROM):
        return origin_of(message)
    return message.topic, message.partition, message.offset
