"""Checks one pool's chain and invariants, with no policy code; `Unsound` names a bad round."""

from tallyard.audit.verdict import CheckName, Unsound
from tallyard.formats.json_form import shorten
from tallyard.ledger.invariants import Breach, check_ledger, replay_checked
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Reject
from tallyard.model.record import Record, chain_hash

_RECOUNT_EVERY = 20
"""The whole ledger is counted again after so many times its size in messages."""
_EDITED = "its content does not match its hash: it, or the hash of the round before, was changed"


class PoolAudit:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.first_round = ledger.round_seq + 1
        self.last_round, self.hash = ledger.round_seq, ledger.hash
        """Of the last good round; after a fault the ledger itself may have moved on."""
        self.commands = 0
        self._overlap: tuple[int, str] | None = None
        self._may_overlap = False
        self._work_left = 0

    def begin_part(self) -> None:
        """The next file, or the topic, may begin with rounds that have been seen."""
        self._may_overlap = True

    def end_part(self) -> None:
        self._may_overlap = False
        if self._overlap is not None:
            reason = f"this part of the journal ends before it, but round {self.last_round} exists"
            raise self._fault("chain", self._overlap[0] + 1, reason)

    def follow(self, record: Record) -> bool:
        """False for a round that an earlier part has covered."""
        may_overlap, self._may_overlap = self._may_overlap, False
        if self._overlap or (may_overlap and 0 < record.seq <= self.last_round):
            self._follow_overlap(record)
            return False
        self._check_order(record, self.last_round, self.hash)
        self._replay(record)
        self.commands += len(record.commands)
        self._work_left -= 1 + len(record.events) + len(record.commands)
        if self._work_left < 0:
            self.recount()
        self.last_round, self.hash = record.seq, record.hash
        return True

    def recount(self) -> None:
        ledger = self.ledger
        self._work_left = _RECOUNT_EVERY * (len(ledger.nodes) + len(ledger.claims) + 100)
        try:
            check_ledger(ledger)
        except Breach as breach:
            raise self._fault("invariants", ledger.round_seq, f"by its end, {breach}") from None

    def _follow_overlap(self, record: Record) -> None:
        before = self._overlap or ((0, "") if record.seq == 1 else None)
        if before is not None:
            self._check_order(record, *before)
            if chain_hash(before[1], record) != record.hash:
                raise self._fault("chain", record.seq, _EDITED)
        self._overlap = (record.seq, record.hash) if record.seq < self.last_round else None
        if self._overlap is None and record.hash != self.hash:
            reason = "its hash is not the one that the archive or snapshot before it ends with"
            raise self._fault("chain", record.seq, reason)

    def _check_order(self, record: Record, last: int, last_hash: str) -> None:
        if record.seq == last + 1:
            return
        if 0 < record.seq <= last:
            how = "repeated" if record.hash == last_hash else "repeated or out of order"
            raise self._fault("chain", record.seq, f"it is {how}: it comes after round {last}")
        reason = f"it is missing or out of order: round {record.seq} is in its place"
        hint = "; if the first rounds were archived, give that file first" * (not last)
        raise self._fault("chain", last + 1, reason + hint)

    def _replay(self, record: Record) -> None:
        if chain_hash(self.hash, record) != record.hash:
            raise self._fault("chain", record.seq, _EDITED)
        try:
            if record.engine < 1:
                raise Breach(f"there never was an engine version {record.engine}")
            rejects = (command for command in record.commands if type(command) is Reject)
            if not all(0 <= reject.event < len(record.events) for reject in rejects):
                raise Breach("it rejects an event that it does not have")
            replay_checked(self.ledger, record)
        except Breach as breach:
            raise self._fault("invariants", record.seq, str(breach)) from None
        except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
            reason = f"it does not follow from the rounds before: {shorten(repr(error))}"
            raise self._fault("invariants", record.seq, reason) from None

    def _fault(self, check: CheckName, seq: int, reason: str) -> Unsound:
        return Unsound(check, self.ledger.pool, seq, reason)
