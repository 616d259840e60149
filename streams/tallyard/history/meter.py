"""Sums up what claims held and how long they waited, by role and tier."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tallyard.history.journal import unsound
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand, Bind, Grant, Revoke, Unreserve
from tallyard.model.event import Event
from tallyard.model.events import Release
from tallyard.model.quantities import UNIT
from tallyard.model.record import Record
from tallyard.model.resources import is_device_name

_HOUR = 3_600_000 * UNIT
"""In thousandths times milliseconds."""


@dataclass(slots=True)
class Account:
    """Of one role and tier."""

    held: Counter[str] = field(default_factory=Counter)
    """Thousandths times milliseconds, by device resource."""
    cpu: int = 0
    lost: int = 0
    """The part of `held` that belongs to runs which ended revoked."""
    waits: "array[int]" = field(default_factory=lambda: array("q"))
    bound: int = 0
    revoked: int = 0
    withdrawn: int = 0
    waiting: int = 0
    longest_waiting: int = 0


class _Run(NamedTuple):
    grant: Grant
    since: int
    devices: tuple[tuple[str, int], ...]


class Meter:
    """Replays a pool's rounds. Only what happens from `since` on is counted."""

    def __init__(self, ledger: Ledger, since: int = 0) -> None:
        self.ledger = ledger
        self.since = max(since, ledger.time)
        self.accounts: dict[tuple[str, str], Account] = defaultdict(Account)
        self.on_bind: Callable[[Bind], None] | None = None
        """Called just before a bind is applied."""
        self._runs: dict[str, _Run] = {}
        self._revoked: set[str] = set()
        for claim in ledger.claims.values():
            if claim.grant is not None:
                self._begin(claim, claim.grant)
        self._revoked.update(ledger.leaving)

    def follow(self, record: Record) -> None:
        ledger = self.ledger
        if record.seq != ledger.round_seq + 1:
            raise unsound(record, f"comes after round {ledger.round_seq}, so some are missing")
        if not ledger.round_seq:
            self.since = max(self.since, record.time)
        try:
            for step in ledger.replay_steps(record):
                self._note(step)
        except LookupError:
            raise unsound(record, "does not follow from those before") from None

    def close(self, until: int) -> None:
        """Counts what still runs or waits, up to `until`."""
        self._revoked.clear()
        for name in list(self._runs):
            self._end(name, until)
        for claim in self.ledger.waiting.values():
            account = self._account_of(claim)
            account.waiting += 1
            account.longest_waiting = max(account.longest_waiting, until - claim.since)

    def _note(self, step: Event | AnyCommand) -> None:
        ledger = self.ledger
        counts = ledger.time >= self.since
        if type(step) is Release and (claim := ledger.claims.get(step.claim)):
            if not claim.bound and counts:
                self._account_of(claim).withdrawn += 1
            self._end(step.claim, ledger.time)
        elif isinstance(step, Grant):
            self._on_grant(ledger.claims[step.claim], step, counts)
        elif type(step) is Unreserve:
            self._end(step.claim, ledger.time)
        elif type(step) is Revoke and (run := self._runs.get(step.claim)):
            if step.claim not in self._revoked and counts:
                self.accounts[run.grant.role, run.grant.tier].revoked += 1
            self._revoked.add(step.claim)
            if step.reason == "node_lost":
                self._end(step.claim, ledger.time)

    def _on_grant(self, claim: ClaimState, grant: Grant, counts: bool) -> None:
        if claim.grant is None:
            self._end(claim.name, grant.time)
            self._begin(claim, grant)
        if type(grant) is Bind and counts:
            account = self.accounts[grant.role, grant.tier]
            account.bound += 1
            if not grant.adopted:
                account.waits.append(grant.time - claim.since)
            if self.on_bind:
                self.on_bind(grant)

    def _begin(self, claim: ClaimState, grant: Grant) -> None:
        self._runs[claim.name] = _Run(grant, grant.time, tuple(self._devices(grant)))

    def _devices(self, grant: Grant) -> Iterator[tuple[str, int]]:
        for name, amount in grant.resources.items:
            if is_device_name(name) or name in (grant.devices or ()):
                yield name, amount
        yield from self.ledger.inventory.charge(grant.allocations).items

    def _end(self, name: str, time: int) -> None:
        run, was_revoked = self._runs.pop(name, None), name in self._revoked
        self._revoked.discard(name)
        if run is not None and (span := time - max(run.since, self.since)) > 0:
            account = self.accounts[run.grant.role, run.grant.tier]
            account.cpu += run.grant.resources.amounts.get("cpu", 0) * span
            for resource, amount in run.devices:
                account.held[resource] += amount * span
                account.lost += amount * span * was_revoked

    def _account_of(self, claim: ClaimState) -> Account:
        return self.accounts[claim.spec.role, claim.spec.tier or "firm"]


def hours(held: int) -> float:
    return round(held / _HOUR, 6)
