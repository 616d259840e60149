"""A round's journal record, and the hash that chains it to the one before."""

from hashlib import sha256

import msgspec

from tallyard.model.commands import AnyCommand
from tallyard.model.defaults import restore_defaults
from tallyard.model.events import JournalEvent
from tallyard.model.notes import AnyNote
from tallyard.model.resources import encode_hook
from tallyard.model.values import Value

FORMAT_VERSION = 1
ENGINE_VERSION = 1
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


def chain_hash(previous: str, record: Record) -> str:
    """SHA-256 of the previous hash (empty at first) and this record's sorted JSON, hash empty."""
    restore_defaults((record,))
    unsealed = msgspec.structs.replace(record, hash="")
    return sha256(previous.encode() + _canonical.encode(unsealed)).hexdigest()
