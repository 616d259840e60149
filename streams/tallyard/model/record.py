"""A round's journal record, and the hash that chains it to the one before."""

from hashlib import sha256

import msgspec

from tallyard.model.commands import AnyCommand, Reject
from tallyard.model.defaults import restore_defaults
from tallyard.model.events import JournalEvent
from tallyard.model.notes import AnyNote
from tallyard.model.resources import encode_hook
from tallyard.model.values import Value

FORMAT_VERSION = 2
ENGINE_VERSION = 2
"""Raise it with any change that can alter a decision; audit decides again only at its own."""

Source = tuple[str, int, int]
"""The topic, partition and offset that an event was read from."""

_canonical = msgspec.json.Encoder(enc_hook=encode_hook, decimal_format="number", order="sorted")


class Record(Value, frozen=True, kw_only=True):
    """To rebuild a ledger, apply the events that were not rejected, then commands and notes."""

    format: int
    engine: int
    pool: str
    seq: int
    time: int
    events: tuple[JournalEvent, ...]
    commands: tuple[AnyCommand, ...]
    notes: tuple[AnyNote, ...] = ()
    sources: tuple[Source | None, ...] = ()
    """One for each event, in rounds that came from Kafka."""
    hash: str
    signed_by: str | None = None
    signature: str | None = None
    repeats: tuple[int, ...] = ()
    """The positions of senders' events that were ignored for their `id`. No rule checked them."""

    def not_taken(self) -> set[int]:
        """The positions of the events that a reader with no ledger must not believe."""
        return {*self.repeats, *(one.event for one in self.commands if type(one) is Reject)}


def chain_hash(previous: str, record: Record) -> str:
    """SHA-256 of the previous hash and the record's sorted JSON, unsigned and with no hash."""
    restore_defaults((record,))
    unsealed = msgspec.structs.replace(record, hash="", signed_by=None, signature=None)
    return sha256(previous.encode() + _canonical.encode(unsealed)).hexdigest()
