"""Follows one pool's rounds, and raises `Unsound` at the first bad one.

A round of this engine's version is decided again, with each command checked as the engine gives
it. If the engine's record equals the journal's, hash included, that one pass has shown chain,
invariants and decisions. Only when they differ is it worked out which of the three failed.
"""

from collections import Counter

import msgspec

from tallyard.audit.difference import first_difference
from tallyard.audit.extensions import compare_installations, missing_for
from tallyard.audit.verdict import CheckName, Unsound
from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.formats.json_form import shorten
from tallyard.ledger.invariants import Breach, check_command, check_ledger
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump, load
from tallyard.model.commands import AnyCommand, Reject
from tallyard.model.events import SetPool
from tallyard.model.record import ENGINE_VERSION, Record, chain_hash

_RECOUNT_EVERY = 20
"""The whole ledger is counted again after so many times its size in messages."""
_EDITED = "its content does not match its hash: it, or the hash of the round before, was changed"


class PoolAudit:
    def __init__(self, ledger: Ledger, decide: bool) -> None:
        self.ledger = ledger
        self.first_round = ledger.round_seq + 1
        self.last_round, self.hash = ledger.round_seq, ledger.hash
        """Of the last good round; after a fault the ledger itself may have moved on."""
        self.decided = self.commands = self.snapshots = 0
        self.undecided: Counter[str] = Counter()
        """How many rounds were not decided again, by reason."""
        self._excuse = "deciding again was turned off" if not decide else self._needs(ledger)
        self._engine = None if self._excuse else Engine.of(ledger)
        self._overlap: tuple[int, str] | None = None
        self._may_overlap = False
        self._work_left = 0
        _check_each_command(ledger)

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
        if not self._is_decided_alike(record):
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

    def check_snapshot(self, saved: bytes) -> None:
        """For one that was taken after the last round. Recovery would trust it."""
        mine = dump(self.ledger)
        if mine != saved:
            try:
                ledgers = load(mine), load(saved)
            except (TallyardError, LookupError):
                return  # Recovery passes over one that it cannot open, too.
            for ledger in ledgers if self.undecided else ():
                # What the policies learn is only the same if they have decided the same.
                ledger.policy_state, ledger.claim_sizes = {}, self.ledger.claim_sizes
            if dump(ledgers[0]) != dump(ledgers[1]):
                reason = "the snapshot taken after it is not the ledger that the journal gives"
                raise self._fault("snapshots", self.last_round, reason)
        self.snapshots += 1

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

    def _is_decided_alike(self, record: Record) -> bool:
        """False if the round cannot be decided here; raises if it is decided otherwise."""
        if (excuse := self._why_not_decide(record)) or self._engine is None:
            self.undecided[excuse or ""] += 1
            return False
        try:
            again = self._engine.round(record.time, record.events, record.sources)
        except Exception as error:  # An edited round can hold what no reader would let through.
            self._check_hash(record)
            if isinstance(error, Breach):
                raise self._fault("invariants", record.seq, str(error)) from None
            reason = f"the engine fails on its events: {shorten(repr(error))}"
            raise self._fault("decisions", record.seq, reason) from error
        if again != record:
            self._check_hash(record)
            self._check_same(record, again)
            self.ledger.hash = record.hash  # Only its format is an older one.
        self.decided += 1
        return True

    def _why_not_decide(self, record: Record) -> str | None:
        refused_wrongly = False
        if self._engine is not None and SetPool in map(type, record.events):
            missing, refused_wrongly = compare_installations(record)
            if missing:
                self._excuse, self._engine = self._needing(missing, record.seq), None
        if self._excuse:
            return self._excuse
        if record.engine != ENGINE_VERSION:
            return f"made by engine version {record.engine}, and this is {ENGINE_VERSION}"
        return "made without an extension that is installed here" if refused_wrongly else None

    def _check_same(self, record: Record, again: Record) -> None:
        if again.time != record.time:
            raise self._fault("invariants", record.seq, "its time goes back")
        sides = "the journal has", "the engine gives"
        found = first_difference(record.commands, again.commands, *sides)
        if found := found or first_difference(record.notes, again.notes, *sides):
            raise self._fault("decisions", record.seq, found)

    def _replay(self, record: Record) -> None:
        self._check_hash(record)
        try:
            if record.time < self.ledger.time:
                raise Breach("its time goes back")
            if record.engine < 1:
                raise Breach(f"there never was an engine version {record.engine}")
            rejects = (command for command in record.commands if type(command) is Reject)
            if not all(0 <= reject.event < len(record.events) for reject in rejects):
                raise Breach("it rejects an event that it does not have")
            (self._engine or self.ledger).replay(record)
        except Breach as breach:
            raise self._fault("invariants", record.seq, str(breach)) from None
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            reason = f"it does not follow from the rounds before: {shorten(repr(error))}"
            raise self._fault("invariants", record.seq, reason) from None

    def _check_hash(self, record: Record) -> None:
        if chain_hash(self.hash, record) != record.hash:
            raise self._fault("chain", record.seq, _EDITED)

    def _needs(self, ledger: Ledger) -> str | None:
        missing = missing_for(ledger.settings)
        return missing and self._needing(missing, ledger.round_seq + 1)

    def _needing(self, missing: str, seq: int) -> str:
        return f"from round {seq} of pool {self.ledger.pool} on, as {missing}"

    def _fault(self, check: CheckName, seq: int, reason: str) -> Unsound:
        return Unsound(check, self.ledger.pool, seq, reason)


def _check_each_command(ledger: Ledger) -> None:
    apply = ledger.apply_command

    def checked(command: AnyCommand) -> None:
        check_command(ledger, command)
        apply(command)

    ledger.apply_command = checked  # type: ignore[method-assign]


class _Taken(msgspec.Struct):
    round_seq: int


def round_of_snapshot(saved: bytes) -> int | None:
    """Without the cost of opening it. None if it is damaged."""
    try:
        return msgspec.json.decode(saved, type=_Taken).round_seq
    except (msgspec.DecodeError, UnicodeError):
        return None
