"""What a simulation came to in one pool: counts, waits, and the work that revocation cost."""

from collections import Counter, defaultdict

from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Bind, Pending, Revoke, Unreserve
from tallyard.model.events import Release
from tallyard.model.record import Record


class Outcome:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.events = 0
        self.commands: Counter[str] = Counter()
        self.revoked: Counter[str] = Counter()
        """Claims, by reason."""
        self.waits: dict[str, list[int]] = defaultdict(list)
        """By tier, the milliseconds from each claim to its bind."""
        self.lost: Counter[str] = Counter()
        """What revoked claims had held, in thousandths times milliseconds, if they did not end."""
        self.reasons: dict[str, Pending] = {}
        """The last word on each claim that still waits."""
        self._running: dict[str, tuple[Bind, int | None]] = {}
        self._leaving: set[str] = set()

    def add(self, record: Record) -> None:
        """Call it right after the round, while the ledger is as the round left it."""
        self.events += len(record.events)
        for event in record.events:
            if type(event) is Release:
                self._end(event.claim, record.time)
        for command in record.commands:
            self.commands[str(command.__struct_config__.tag)] += 1
            match command:
                case Bind():
                    self._start(command)
                case Pending():
                    self.reasons[command.claim] = command
                case Unreserve():
                    self._running.pop(command.claim, None)
                case Revoke():
                    self._revoke(command)

    def _start(self, bind: Bind) -> None:
        self.reasons.pop(bind.claim, None)
        if claim := self.ledger.claims.get(bind.claim):
            self.waits[bind.tier].append(bind.time - claim.since)
            self._running[bind.claim] = bind, claim.spec.run_ms

    def _revoke(self, revoke: Revoke) -> None:
        if revoke.claim in self._running and revoke.claim not in self._leaving:
            self._leaving.add(revoke.claim)
            self.revoked[revoke.reason] += 1
        if revoke.reason == "node_lost":
            self._end(revoke.claim, revoke.time)

    def _end(self, claim: str, time: int) -> None:
        self.reasons.pop(claim, None)
        bind, run_ms = self._running.pop(claim, (None, None))
        if claim in self._leaving:
            self._leaving.remove(claim)
            if bind and (run_ms is None or time - bind.time < run_ms):
                for name, amount in bind.resources.items:
                    self.lost[name] += amount * (time - bind.time)

    def in_use(self) -> Counter[str]:
        """What is bound or reserved now, the scavenged part aside, in thousandths."""
        total: Counter[str] = Counter()
        for claim in self.ledger.claims.values():
            if claim.grant:
                total.update((claim.grant.resources - claim.grant.scavenged).amounts)
        return total
