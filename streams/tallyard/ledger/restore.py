"""The one way to rebuild ledgers, for workers, auditors, history and the console alike."""

from collections.abc import Iterable

from tallyard.errors import TallyardError
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import load
from tallyard.model.record import Record
from tallyard.model.values import excerpt

Ledgers = dict[str, Ledger]


def restore(snapshots: Iterable[bytes] = (), records: Iterable[Record] = ()) -> Ledgers:
    """Opens the pools' snapshots and applies the rounds after them; `advance` adds more."""
    ledgers = {ledger.pool: ledger for ledger in map(load, snapshots)}
    for record in records:
        advance(ledgers, record)
    return ledgers


def advance(ledgers: Ledgers, record: Record) -> None:
    try:
        ledger_for(ledgers, record).replay(record)
    except LookupError:
        raise unsound(record, "does not follow from those before") from None


def ledger_for(ledgers: Ledgers, record: Record) -> Ledger:
    """The ledger that this record comes next in; made if the pool is new."""
    if record.pool not in ledgers:
        ledgers[record.pool] = Ledger(record.pool)
    ledger = ledgers[record.pool]
    if record.seq != ledger.round_seq + 1:
        raise TallyardError(
            f"pool {excerpt(record.pool)}: round {ledger.round_seq + 1} is not in the journal, "
            f"which goes on at round {record.seq}; if it was archived, give that file first"
        )
    return ledger


def unsound(record: Record, what: str) -> TallyardError:
    return TallyardError(
        f"pool {excerpt(record.pool)}: round {record.seq} {what}; run `tallyard audit`"
    )
