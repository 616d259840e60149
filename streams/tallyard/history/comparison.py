"""Runs recorded history under other settings, and measures both alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.history import views
from tallyard.history.journal import Journal, choose, ledger_for
from tallyard.history.lives import Lives
from tallyard.history.meter import Meter
from tallyard.history.report import summed
from tallyard.history.rerun import Rerun
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump, load
from tallyard.model.commands import Bind, Reject
from tallyard.model.events import SetPool
from tallyard.model.record import Record
from tallyard.model.resources import is_device_name
from tallyard.model.settings import Settings
from tallyard.model.values import excerpt
from tallyard.placement.devices import is_best_set


def compare(
    journal: Journal,
    changed: Mapping[str, Any],
    pool: str | None = None,
    advance: Callable[[int], None] | None = None,
) -> list[views.Comparison]:
    """All sides end at the time of the pool's last recorded round."""
    setting = _checked(changed)
    pools: dict[str, _Pool] = {}
    ledgers, records = journal.past(pool)
    for name, ledger in ledgers.items():
        pools[name] = _Pool(ledger)
    for record in records:
        ledger = ledger_for(ledgers, record)
        if record.pool not in pools:
            pools[record.pool] = _Pool(ledger)
        pools[record.pool].learn(record)
    if pool is not None or not pools:
        choose(ledgers, pool)
    for each in pools.values():
        each.prepare(setting)
    for record in journal.records(pool):
        if record.pool in pools:
            pools[record.pool].rerun(record)
            if advance:
                advance(1)
    return [each.comparison(dict(changed)) for _, each in sorted(pools.items())]


def _checked(changed: Mapping[str, Any]) -> SetPool:
    known = [name for name in Settings.__struct_fields__ if name != "node_timeout_ms"]
    for name in changed.keys() - known:
        raise TallyardError(f"--set: {excerpt(name)} is not one of {', '.join(known)}")
    event = event_from({**changed, "type": "pool"})
    problems = [
        c.reason for c in Engine(event.pool).round(0, [event]).commands if type(c) is Reject
    ]
    if problems or not isinstance(event, SetPool):
        raise TallyardError(f"--set: {problems[0]}")
    return event


class _Side:
    """Measures one of the histories."""

    def __init__(self, ledger: Ledger) -> None:
        self.meter = Meter(ledger)
        self.meter.on_bind = self._on_bind
        self._capacity = self._multi = self._best = 0

    def follow(self, records: Iterable[Record]) -> None:
        for record in records:
            self._pass_time(record.time)
            self.meter.follow(record)

    def outcome(self, until: int) -> views.Outcome:
        self._pass_time(until)
        self.meter.close(until)
        held = sum(account.held.total() for account in self.meter.accounts.values())
        return views.Outcome(
            report=summed(self.meter, until),
            device_use=round(held / self._capacity, 6) if self._capacity else None,
            multi_device_binds=self._multi,
            best_linked_binds=self._best,
        )

    def _pass_time(self, time: int) -> None:
        ledger = self.meter.ledger
        structured = ledger.inventory.totals
        devices = sum(
            amount
            for name, amount in (ledger.totals | structured).items()
            if is_device_name(name) or name in ledger.listed_devices or name in structured
        )
        self._capacity += devices * (time - ledger.time)

    def _on_bind(self, bind: Bind) -> None:
        ledger = self.meter.ledger
        banks = ledger.nodes[bind.node].room.banks
        sets = [(banks[n], s) for n, s in (bind.devices or {}).items() if len(s) > 1 and n in banks]
        if sets:
            self._multi += 1
            self._best += all(is_best_set(*each, ledger.settings.device_score) for each in sets)


class _Pool:
    def __init__(self, ledger: Ledger) -> None:
        self._name, self._start = ledger.pool, dump(ledger)
        self._first_round = ledger.round_seq + 1
        self._recorded = _Side(ledger)
        self._lives = Lives(load(self._start))
        self._reruns: list[tuple[Rerun, _Side]] = []

    def learn(self, record: Record) -> None:
        self._recorded.follow([record])
        self._lives.follow(record)

    def prepare(self, setting: SetPool) -> None:
        """A rerun with nothing changed shows what is due to the rerun, and not to the change."""
        for each in [setting] if setting == SetPool() else [SetPool(), setting]:
            self._reruns.append((Rerun(self._start, self._lives, each), _Side(load(self._start))))

    def rerun(self, record: Record) -> None:
        if self._first_round <= record.seq <= self._lives.ledger.round_seq:
            for rerun, side in self._reruns:
                side.follow(rerun.follow(record))

    def comparison(self, changed: dict[str, Any]) -> views.Comparison:
        until, outcomes = self._lives.ledger.time, []
        for rerun, side in self._reruns:
            side.follow(rerun.catch_up(until))
            outcomes.append(side.outcome(until))
        before, after = self._reruns[0][0], self._reruns[-1][0]
        return views.Comparison(
            pool=self._name,
            changed=changed,
            recorded=self._recorded.outcome(until),
            unchanged=outcomes[0],
            replayed=outcomes[-1],
            moved=sum(before.nodes.get(n, node) != node for n, node in after.nodes.items()),
            rejected=after.rejected,
        )
