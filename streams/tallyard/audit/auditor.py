"""Follows every pool of a journal, and sums up which checks ran."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from tallyard.audit.decider import Decider, Findings
from tallyard.audit.head import Expected, head_of
from tallyard.audit.pool import PoolAudit
from tallyard.audit.signatures import Signatures
from tallyard.audit.snapshots import check_snapshot
from tallyard.audit.verdict import (
    Check,
    CheckName,
    Fault,
    Outcome,
    PoolHead,
    Unsound,
    Verdict,
)
from tallyard.formats.human import counted
from tallyard.formats.json_form import to_json
from tallyard.formats.signatures import PublicKey
from tallyard.history.journal import name_some
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump
from tallyard.model.record import Record
from tallyard.model.values import excerpt

_TOPICS_ONLY: tuple[CheckName, ...] = ("snapshots", "commands", "inputs")


class Auditor:
    """`expect` takes heads; `advance` is told of each round."""

    def __init__(
        self,
        expect: Iterable[str] = (),
        decide: bool = True,
        advance: Callable[[int], None] | None = None,
        keys: Iterable[PublicKey] = (),
    ) -> None:
        self._signatures = Signatures(keys)
        self.pools: dict[str, PoolAudit] = {}
        self._expected, self._advance = Expected(expect), advance
        self._decider = Decider() if decide else None
        self._snapshots = 0
        self._latest: PoolAudit | None = None

    def start_from(self, ledger: Ledger) -> None:
        """For a pool whose earlier rounds are gone."""
        self.pools[ledger.pool] = pool = PoolAudit(ledger)
        self._expected.see(ledger.pool, ledger.round_seq, ledger.hash)
        pool.recount()
        if self._decider:
            self._decider.add(("start", ledger.pool, dump(ledger), ""))

    def check_snapshot(self, pool: str, saved: bytes, place: str) -> None:
        """For one that was taken after the pool's last round so far."""
        if self._decider:
            self._decider.add(("snapshot", pool, saved, place))
        else:
            self._snapshots += check_snapshot(self.pools[pool].ledger, saved, decided=False)

    @contextmanager
    def part(self, pools: Iterable[str], place: str) -> Iterator[None]:
        """A file, or a partition of the topic. It may overlap the part before."""
        begun = [self.pools[name] for name in pools]
        for pool in begun:
            pool.begin_part()
        yield
        with placed(place):
            for pool in begun:
                pool.end_part()

    def follow(self, record: Record, place: str) -> bool:
        """False for a round that an earlier part has covered."""
        if (pool := self.pools.get(record.pool)) is None:
            pool = PoolAudit(Ledger(record.pool))
        try:
            if is_new := pool.follow(record):
                self._signatures.follow(record, pool.first_round)
        except Unsound as unsound:
            unsound.fault = replace(unsound.fault, place=place)
            raise
        self._latest = self.pools[record.pool] = pool
        self._expected.see(record.pool, record.seq, record.hash)
        if is_new and self._decider:
            self._decider.add(("round", record.pool, to_json(record), place))
        if self._advance:
            self._advance(1)
        return is_new

    def unreadable(
        self, place: str, reason: str, candidates: Iterable[str] | None = None
    ) -> Unsound:
        """For damage that hides which round it is, in one of these pools or a new one."""
        pools = [self.pools[name] for name in (self.pools if candidates is None else candidates)]
        if len(pools) > 1 and (latest := self._latest):
            reason += f"; the last good one is round {latest.last_round} of pool "
            return Unsound("chain", None, None, reason + excerpt(latest.ledger.pool), place)
        if not pools:
            return Unsound("chain", None, 1, reason, place)
        return Unsound("chain", pools[0].ledger.pool, pools[0].last_round + 1, reason, place)

    def finish(self) -> None:
        for pool in self.pools.values():
            pool.recount()
        self._signatures.finish(self.pools)
        if not (missing := self._expected.missing):
            return
        reason = f"no round has the expected hash {min(missing)[:16]}: "
        cut = sorted(self.pools.keys() - self._expected.found.keys())
        if not cut:
            reason += "a whole pool is gone, or the hash is of another journal"
            raise Unsound("expect", None, None if self.pools else 1, reason)
        pool = self.pools[cut[0]]
        reason += f"the journal was cut after round {pool.last_round}, or rewritten up to there"
        if pool.first_round > 1:
            reason += f"; or the hash is older than round {pool.first_round}, and is in an archive"
        if len(cut) > 1:
            reason += f"; the same may go for {name_some(cut[1:])}"
        raise Unsound("expect", cut[0], pool.last_round + 1, reason)

    def verdict(self, fault: Fault | None, on_topics: Iterable[Check] = ()) -> Verdict:
        """Call it once. `on_topics` are the checks of commands and inputs, if they ran."""
        found = self._decider.finish() if self._decider else None
        if found and found.fault:
            fault = found.fault
            self.pools = {name: self.pools[name] for name in found.heads}
            for name, pool in self.pools.items():
                pool.last_round, pool.hash = found.heads[name]
        heads = [
            PoolHead(pool=name, first_round=p.first_round, last_round=p.last_round, hash=p.hash)
            for name, p in sorted(self.pools.items())
        ]
        rounds = sum(head.last_round - head.first_round + 1 for head in heads)
        checks = [*self._round_checks(rounds), _decisions_check(found)]
        if others := list(on_topics):
            compared = counted(found.snapshots if found else self._snapshots, "saved ledger")
            checks.append(Check("snapshots", "passed", f"{compared} equal to the journal's"))
        checks += others or [Check(name, "skipped", "needs the topics") for name in _TOPICS_ONLY]
        checks += [*self._signatures.check(self.pools), self._expect_check()]
        return Verdict(
            sound=fault is None,
            fault=fault,
            head=head_of({head.pool: head.hash for head in heads}),
            rounds=rounds,
            pools=heads,
            checks=[_after(fault, check) for check in checks] if fault else checks,
        )

    def _round_checks(self, rounds: int) -> Iterator[Check]:
        pools = self.pools.values()
        chained = f"{counted(rounds, 'round')} in order, each sealed by its hash"
        if trusted := [pool.ledger.pool for pool in pools if pool.first_round > 1]:
            note = (
                f"; {name_some(trusted)} from a snapshot on (--archive FILE adds what is trimmed)"
            )
            yield Check("chain", "partial", chained + note)
        else:
            yield Check("chain", "passed", chained)
        commands = counted(sum(pool.commands for pool in pools), "command")
        yield Check("invariants", "passed", f"{commands} within the rules; sums counted again")

    def _expect_check(self) -> Check:
        found = self._expected.found
        if not found and not self._expected.missing:
            return Check("expect", "skipped", "without --expect HEAD, a cut tail goes unseen")
        later = sum(pool.last_round - found.get(name, 0) for name, pool in self.pools.items())
        if self._expected.missing:
            return Check("expect", "passed", "")
        grown = f", and {counted(later, 'round')} since" if later else ", and ends there"
        return Check("expect", "passed", "the journal holds the expected head" + grown)


def _decisions_check(found: Findings | None) -> Check:
    if found is None:
        return Check("decisions", "skipped", "turned off by --no-decide")
    decided, undecided = found.decided, found.undecided
    parts = [f"{counted(decided, 'round')} decided again, alike"] * bool(decided or not undecided)
    parts += [f"{counted(n, 'round')} not decided again: {why}" for why, n in undecided.items()]
    outcome: Outcome = "passed" if not undecided else "partial" if decided else "skipped"
    return Check("decisions", outcome, "; ".join(parts))


@contextmanager
def placed(place: str) -> Iterator[None]:
    try:
        yield
    except Unsound as unsound:
        unsound.fault = replace(unsound.fault, place=unsound.fault.place or place)
        raise


def _after(fault: Fault, check: Check) -> Check:
    if check.name == fault.check:
        return Check(check.name, "failed", "")
    # `expect` is the last to run, so the others are complete by then.
    if check.outcome == "skipped" or fault.check == "expect":
        return check
    return replace(check, outcome="stopped")
