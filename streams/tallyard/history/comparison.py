"""Runs recorded history under other settings, and measures both alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.history import views
from tallyard.history.journal import Journal, choose, ledger_for
from tallyard.history.meter import Meter
from tallyard.history.report import summed
from tallyard.history.rerun import RunTimes, Workload
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump, load
from tallyard.model.commands import Bind, Reject
from tallyard.model.events import JournalEvent, SetPool, Unsubscribe
from tallyard.model.record import Record
from tallyard.model.resources import is_device_name
from tallyard.placement.devices import is_best_set
from tallyard.simulation.closed_loop import ClosedLoop


def compare(
    journal: Journal,
    changed: Mapping[str, Any],
    pool: str | None = None,
    advance: Callable[[int], None] | None = None,
) -> list[views.Comparison]:
    """Both sides end at the time of the pool's last recorded round."""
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
        each.prepare(setting, list(changed))
    for record in journal.records(pool):
        if record.pool in pools:
            pools[record.pool].rerun(record)
            if advance:
                advance(1)
    return [each.comparison(dict(changed)) for _, each in sorted(pools.items())]


def _checked(changed: Mapping[str, Any]) -> SetPool:
    if not_settings := changed.keys() & {"type", "pool", "time", "id"}:
        raise TallyardError(f"--set: `{min(not_settings)}` is not a setting")
    event = event_from({**changed, "type": "pool"})
    problems = [
        c.reason for c in Engine(event.pool).round(0, [event]).commands if type(c) is Reject
    ]
    if problems or not isinstance(event, SetPool):
        raise TallyardError(f"--set: {problems[0]}")
    return event


class _Side:
    """Measures one of the two histories."""

    def __init__(self, ledger: Ledger) -> None:
        self.meter = Meter(ledger)
        self.meter.on_bind = self._on_bind
        self.binds: list[Bind] = []
        """Those of the last round."""
        self._capacity = self._multi = self._best = 0

    def follow(self, record: Record) -> None:
        self._pass_time(record.time)
        self.binds.clear()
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
        numbered = (n for n in ledger.totals if is_device_name(n) or n in ledger.listed_devices)
        devices = sum(map(ledger.totals.__getitem__, numbered)) + sum(
            ledger.inventory.totals.values()
        )
        self._capacity += devices * (time - ledger.time)

    def _on_bind(self, bind: Bind) -> None:
        self.binds.append(bind)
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
        self._run_times = RunTimes(load(self._start))
        self._replayed = _Side(load(self._start))
        self._loop = ClosedLoop(release_after_ms=None)
        self._loop.engines[self._name] = Engine.of(load(self._start))
        self._opening: list[JournalEvent] = []
        self._moved = 0

    def learn(self, record: Record) -> None:
        self._recorded.follow(record)
        self._run_times.follow(record)

    def prepare(self, setting: SetPool, fixed: list[str]) -> None:
        rerun = self._loop.engines[self._name].ledger
        # Recorded silences come as `node_down`, and frameworks' claims as plain ones.
        fixed = [*fixed, "node_timeout_ms"]
        self._workload = Workload(load(self._start), rerun, self._run_times.runs, fixed)
        self._opening = [replace(setting, pool=self._name, node_timeout_ms=0)]
        self._opening += [Unsubscribe(pool=self._name, framework=name) for name in rerun.frameworks]

    def rerun(self, record: Record) -> None:
        if self._first_round <= record.seq <= self._recorded.meter.ledger.round_seq:
            events, self._opening = self._opening + self._workload.events_of(record), []
            self._measure(self._loop.step(self._name, record.time, events))

    def comparison(self, changed: dict[str, Any]) -> views.Comparison:
        until = self._recorded.meter.ledger.time
        return views.Comparison(
            pool=self._name,
            changed=changed,
            recorded=self._recorded.outcome(until),
            replayed=self._replayed.outcome(until),
            moved=self._moved,
        )

    def _measure(self, records: Iterable[Record]) -> None:
        nodes = self._workload.recorded_nodes
        for record in records:
            self._replayed.follow(record)
            self._moved += sum(nodes.pop(b.claim, b.node) != b.node for b in self._replayed.binds)
