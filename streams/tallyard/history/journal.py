"""The one way for a read command to get records or ledgers, from files or from the topics."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain, islice, takewhile
from typing import Literal

from tallyard.errors import TallyardError
from tallyard.formats.journal_file import read_journal
from tallyard.formats.spelling import MOST_COMPARED, suggestion
from tallyard.formats.text import Path
from tallyard.history.moment import NOW, Moment, parse_moment
from tallyard.history.steps import Subject, claim_history
from tallyard.history.views import ClaimHistory, Step
from tallyard.kafka.connection import Connection
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named, live_names
from tallyard.ledger.restore import Ledgers, advance, ledger_for, unsound
from tallyard.model.commands import AnyCommand, Command
from tallyard.model.record import Record
from tallyard.model.values import excerpt

log = logging.getLogger(__name__)


class NoRound(TallyardError):
    """Of the pool that was asked for."""


@dataclass(frozen=True)
class Journal:
    """The files in order, then the topics if there is a connection. They may overlap."""

    kafka: Connection | None = None
    files: tuple[Path, ...] = ()

    def records(self, pool: str | None = None) -> Iterator[Record]:
        """Every round that is kept, once. Each pool's are in order, but may not begin at 1."""
        parts: list[Iterable[Record]] = [read_journal(path) for path in self.files]
        if self.kafka is not None:
            from tallyard.history.topics import records_from

            parts.append(records_from(self.kafka, pool))
        return _joined(parts, pool)

    def past(self, pool: str | None = None) -> tuple[Ledgers, Iterator[Record]]:
        """The earliest ledgers to be had (none, unless trimmed), and all rounds after them."""
        if self.files or self.kafka is None:
            return {}, self.records(pool)
        from tallyard.history.topics import earliest

        ledgers, records = earliest(self.kafka, pool)
        if ledgers:
            log.warning(
                "the journal was trimmed, so this leaves out the early rounds of %s; "
                "--archive FILE adds them",
                name_some(ledgers),
            )
        return ledgers, records

    def maybe_trimmed(self, pool: str | None = None) -> set[str]:
        """Pools that may have rounds beyond `records`. Of some, it gives none at all."""
        if self.kafka is None:
            return set()
        from tallyard.history.topics import saved_pools

        return saved_pools(self.kafka, pool)

    def ledgers(self, pool: str | None = None, at: Moment = NOW) -> Ledgers:
        """The pools that had begun by `at`. One that was removed is given only by name."""
        ledgers, records = self._approach(pool, at)
        for record in records:
            if not at.includes(record.seq, record.time):
                if pool is not None:
                    break
                continue
            if record.pool not in ledgers or record.seq > ledgers[record.pool].round_seq:
                advance(ledgers, record)
        return {name: each for name, each in ledgers.items() if name == pool or not each.gone}

    def ledger(self, pool: str | None = None, at: Moment = NOW) -> Ledger:
        """With no `pool`, the only one."""
        return choose(self.ledgers(pool, at), pool, at)

    def before(self, command: AnyCommand) -> Ledger | None:
        """The ledger as the engine saw it when it gave this command; None if that is trimmed."""
        with suppress(TallyardError):
            ledgers, records = self._approach(command.pool, Moment(time=command.time - 1))
            for record in records:
                ledger = ledger_for(ledgers, record)
                if not record.commands or record.commands[-1].seq < command.seq:
                    ledger.replay(record)
                    continue
                steps = ledger.replay_steps(record)
                found = any(isinstance(s, Command) and s.seq == command.seq for s in steps)
                return ledger if found else None
        return None

    def history(self, claim: str, pool: str | None = None, at: Moment = NOW) -> ClaimHistory:
        records = (each for each in self.records(pool) if at.includes(each.seq, each.time))
        found = claim_history(records, subject := Subject(claim))
        if not found.steps:
            trimmed = found.trimmed or (not self.files and bool(self.maybe_trimmed(pool)))
            hint = "; earlier rounds were trimmed, and --archive FILE adds them" * trimmed
            if near := suggestion(claim, subject.others):
                hint += f"; {near}"
            by_then = "" if at == NOW else " by then"
            raise TallyardError(f"the journal names no claim {excerpt(claim)}{by_then}{hint}")
        return found

    def steps_of_live(self, ledger: Ledger, name: str) -> list[Step]:
        """At least those since it began to wait; none if that is trimmed."""
        subject, members = Subject(name), claims_named(ledger, name)
        for member in members:
            subject.learn(member.spec)
        with suppress(TallyardError):
            began = min(member.since for member in members)
            _, records = self._approach(ledger.pool, Moment(time=began - 1))
            so_far = takewhile(lambda record: record.seq <= ledger.round_seq, records)
            return claim_history(so_far, subject).steps
        return []

    def moment(self, text: str | None, pool: str | None = None) -> Moment:
        """Reads `--at`. "Now" is the clock for topics, and the last round for files."""

        def now() -> int:
            if self.kafka is not None:
                return self.clock(NOW)
            return max((record.time for record in self.records(pool)), default=0)

        return parse_moment(text, now)

    def clock(self, at: Moment) -> int:
        """The time that `at` stands for; 0 where that is simply the time of a round."""
        if self.kafka is None or at.round is not None:
            return at.time or 0
        now = time.time_ns() // 1_000_000
        return now if at.time is None else min(now, at.time)

    def _approach(self, pool: str | None, at: Moment) -> tuple[Ledgers, Iterator[Record]]:
        if self.files or self.kafka is None:
            return {}, self.records(pool)
        from tallyard.history.topics import latest

        return latest(self.kafka, pool, at)


def choose(ledgers: Ledgers, pool: str | None, at: Moment = NOW) -> Ledger:
    """The pool that is named or, with no name, the only one that has nodes."""
    by_then = "" if at == NOW else " by then"
    if pool is None and len(ledgers) > 1:
        with_nodes = [name for name, ledger in ledgers.items() if ledger.nodes]
        if len(with_nodes) != 1:
            raise TallyardError(f"choose a pool with --pool: {name_some(ledgers)}")
        [pool] = with_nodes
        log.warning("left out, having no nodes: pool %s", name_some(ledgers.keys() - {pool}))
    if not ledgers or (pool is not None and pool not in ledgers):
        whose = "" if pool is None else f" of pool {excerpt(pool)}"
        raise NoRound(f"the journal has no round{whose}{by_then}")
    ledger = next(iter(ledgers.values())) if pool is None else ledgers[pool]
    if at.round is not None and at.round > ledger.round_seq:
        raise TallyardError(
            f"pool {excerpt(ledger.pool)} has {ledger.round_seq} rounds, not {at.round}; "
            "a time since 1970 is given in milliseconds"
        )
    return ledger


def locate(
    ledgers: Ledgers, kind: Literal["node", "claim"], name: str, pool: str | None, at: Moment = NOW
) -> Ledger:
    """The pool that has this node, or this live claim, gang or job."""
    names = {
        key: each.nodes if kind == "node" else live_names(each) for key, each in ledgers.items()
    }

    def has(ledger: Ledger) -> bool:
        return name in ledger.nodes if kind == "node" else bool(claims_named(ledger, name))

    if homes := {key: ledger for key, ledger in ledgers.items() if has(ledger)}:
        return choose(homes, pool, at)
    if len(ledgers) < 2:
        choose(ledgers, pool, at)
    near = get_close_matches(name, islice(chain(*names.values()), MOST_COMPARED), 1, 0.75)
    hints = [f"did you mean {excerpt(match)}?" for match in near]
    if kind == "claim":
        hints.insert(0, "if it has ended, see `tallyard history`")
    state = "up" if kind == "node" else "live"
    missing = f"no {kind} {excerpt(name)} {'is' if at == NOW else 'was then'} {state}"
    raise TallyardError("; ".join([missing, *hints]))


def name_some(names: Iterable[str], most: int = 8) -> str:
    listed = sorted(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(excerpt, listed[:most])) + rest


def _joined(parts: list[Iterable[Record]], pool: str | None) -> Iterator[Record]:
    last: dict[str, int] = {}
    for part in parts:
        earlier = dict(last)
        for record in part:
            if pool not in (None, record.pool) or record.seq <= earlier.get(record.pool, 0):
                continue
            if record.seq <= last.get(record.pool, 0):
                raise unsound(record, "is repeated or out of order")
            last[record.pool] = record.seq
            yield record
