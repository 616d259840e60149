"""Checks a saved ledger, which recovery would trust, against the one that the journal gives."""

import msgspec

from tallyard.audit.verdict import Unsound
from tallyard.errors import TallyardError
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump, load


def check_snapshot(ledger: Ledger, saved: bytes, decided: bool) -> bool:
    """False if it cannot be opened, for recovery passes over such a one too.

    What the policies learn is compared only if every round was `decided` again.
    """
    mine = dump(ledger)
    if mine == saved:
        return True
    try:
        ledgers = load(mine), load(saved)
    except (TallyardError, LookupError):
        return False
    for each in () if decided else ledgers:
        each.usage, each.claim_sizes = ledger.usage, ledger.claim_sizes
    if dump(ledgers[0]) != dump(ledgers[1]):
        reason = "the snapshot taken after it is not the ledger that the journal gives"
        raise Unsound("snapshots", ledger.pool, ledger.round_seq, reason)
    return True


class _Taken(msgspec.Struct):
    round_seq: int


def round_of_snapshot(saved: bytes) -> int | None:
    """Without the cost of opening it. None if it is damaged."""
    try:
        return msgspec.json.decode(saved, type=_Taken).round_seq
    except (msgspec.DecodeError, UnicodeError):
        return None
