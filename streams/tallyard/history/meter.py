"""Sums up what claims held and how long they waited, by role and tier."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tallyard.history.starts import FailedStarts
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import unsound
from tallyard.model.commands import AnyCommand, Bind, Grant, JobEnd, Requeue, Revoke, Unreserve
from tallyard.model.event import Event
from tallyard.model.events import Ack, Release
from tallyard.model.jobs import Outcome
from tallyard.model.quantities import UNIT
from tallyard.model.record import Record
from tallyard.model.resources import is_device_name

_HOUR = 3_600_000 * UNIT
"""In thousandths times milliseconds."""


@dataclass(slots=True)
class Account:
    """Of one `Key`."""

    held: Counter[str] = field(default_factory=Counter)
    """Thousandths times milliseconds, by device resource."""
    cpu: int = 0
    lost: int = 0
    """The part of `held` that belongs to runs which ended revoked."""
    waits: "array[int]" = field(default_factory=lambda: array("q"))
    bound: int = 0
    revoked: int = 0
    withdrawn: int = 0
    succeeded: int = 0
    failed: int = 0
    not_started: int = 0
    waiting: int = 0
    longest_waiting: int = 0


class Key(NamedTuple):
    role: str
    tier: str
    sender: str
    user: str
    """It and `sender` are empty if the claim has none, or the meter does not tell them apart."""


class _Run(NamedTuple):
    grant: Grant
    account: Account
    since: int
    devices: tuple[tuple[str, int], ...]


class Meter:
    """Replays a pool's rounds. Only what happens from `since` on is counted."""

    def __init__(self, ledger: Ledger, since: int = 0, by_user: bool = False) -> None:
        self.ledger, self._by_user = ledger, by_user
        self.since = max(since, ledger.time)
        self.accounts: dict[Key, Account] = defaultdict(Account)
        self.on_bind: Callable[[Bind], None] | None = None
        """Called just before a bind is applied."""
        self._runs: dict[str, _Run] = {}
        self._revoked: set[str] = set()
        self._requeued: dict[str, int] = {}
        self._waited: dict[str, int] = {}
        """By running claim whose bind was counted."""
        self.starts = FailedStarts()
        for claim in ledger.claims.values():
            if claim.grant is not None:
                self._begin(claim, claim.grant)
        self._revoked.update(
            name for name, claim in ledger.leaving.items() if _is_taken(claim.revoked)
        )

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
            since = self._requeued.get(claim.name, claim.since)
            account.longest_waiting = max(account.longest_waiting, until - since)

    def _note(self, step: Event | AnyCommand) -> None:
        ledger = self.ledger
        counts = ledger.time >= self.since
        if type(step) is Release and (claim := ledger.claims.get(step.claim)):
            if claim.is_ended_by(step):
                self._on_release(claim, step.outcome, counts)
        elif type(step) is Ack and (claim := ledger.claims.get(step.claim)):
            self.starts.note_ack(claim, step)
        elif type(step) is Requeue:
            self._requeued |= dict.fromkeys(
                ledger.jobs[step.job].tasks[step.index].ended, step.time
            )
        elif type(step) is JobEnd and (task := ledger.jobs[step.job].tasks.get(step.index)):
            for name in task.live:
                self._on_release(ledger.claims[name], None, counts)
        elif isinstance(step, Grant):
            self._on_grant(ledger.claims[step.claim], step, counts)
        elif type(step) is Unreserve:
            self._end(step.claim, ledger.time)
        elif type(step) is Revoke and (run := self._runs.get(step.claim)):
            claim = ledger.claims.get(step.claim)
            if step.claim not in self._revoked and _is_taken((claim and claim.revoked) or step):
                run.account.revoked += counts
                self._revoked.add(step.claim)
            if step.reason == "node_lost" and not (claim and claim.bound):
                self._end(step.claim, ledger.time)

    def _on_release(self, claim: ClaimState, outcome: Outcome | None, counts: bool) -> None:
        self._requeued.pop(claim.name, None)
        if not claim.bound:
            self._account_of(claim).withdrawn += counts
        elif outcome is not None:
            self.starts.note_outcome(claim, outcome)
            account = self._account_of(claim, claim.placed)
            if not outcome.started:
                account.not_started += counts
                self._uncount(claim.name, account)
            elif counts and (outcome.finished or not claim.revoked):
                account.failed += outcome.failed
                account.succeeded += not outcome.failed
        self._end(claim.name, self.ledger.time)

    def _uncount(self, name: str, account: Account) -> None:
        """A program that could not start was no run."""
        self._runs.pop(name, None)
        if (wait := self._waited.get(name)) is not None:
            account.bound -= 1
            places = reversed(range(len(account.waits)))
            del account.waits[next(n for n in places if account.waits[n] == wait)]

    def _on_grant(self, claim: ClaimState, grant: Grant, counts: bool) -> None:
        if claim.grant is None:
            self._end(claim.name, grant.time)
            self._begin(claim, grant)
        if type(grant) is Bind and counts:
            account = self._account_of(claim, grant)
            account.bound += 1
            if not grant.adopted:
                wait = grant.time - self._requeued.pop(claim.name, claim.since)
                account.waits.append(wait)
                self._waited[claim.name] = wait
            if self.on_bind:
                self.on_bind(grant)

    def _begin(self, claim: ClaimState, grant: Grant) -> None:
        self._runs[claim.name] = _Run(
            grant, self._account_of(claim, grant), grant.time, tuple(self._devices(grant))
        )

    def _devices(self, grant: Grant) -> Iterator[tuple[str, int]]:
        for name, amount in grant.resources.items:
            if is_device_name(name) or name in (grant.devices or ()):
                yield name, amount
        yield from self.ledger.inventory.charge(grant.allocations).items

    def _end(self, name: str, time: int) -> None:
        run, was_revoked = self._runs.pop(name, None), name in self._revoked
        self._revoked.discard(name)
        self._waited.pop(name, None)
        if run is not None and (span := time - max(run.since, self.since)) > 0:
            account = run.account
            account.cpu += run.grant.resources.amounts.get("cpu", 0) * span
            for resource, amount in run.devices:
                account.held[resource] += amount * span
                account.lost += amount * span * was_revoked

    def _account_of(self, claim: ClaimState, grant: Grant | None = None) -> Account:
        spec = claim.spec
        role, tier = (grant.role, grant.tier) if grant else (spec.role, spec.tier or "firm")
        sender, user = (spec.sender, spec.user) if self._by_user else (None, None)
        return self.accounts[Key(role, tier, sender or "", user or "")]


def _is_taken(revoke: Revoke | None) -> bool:
    """A job that ends stops its members by revokes too, but the scheduler took nothing from it."""
    return revoke is not None and revoke.reason not in ("cancelled", "job_failed")


def hours(held: int) -> float:
    return round(held / _HOUR, 6)
