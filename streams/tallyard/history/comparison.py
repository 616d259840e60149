"""Runs recorded history under another policy, and measures both alike."""

from collections.abc import Callable, Iterable, Mapping

from tallyard.history import views
from tallyard.history.journal import Journal, choose
from tallyard.history.lives import Lives
from tallyard.history.meter import Meter
from tallyard.history.report import by_role, summed
from tallyard.history.rerun import Rerun
from tallyard.history.trial import Trial
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import ledger_for
from tallyard.ledger.snapshot import dump, load
from tallyard.model.commands import Bind
from tallyard.model.record import Record
from tallyard.model.resources import is_device_name
from tallyard.placement.devices import is_best_set


def compare(
    journal: Journal,
    trial: Trial | Mapping[str, Trial],
    pool: str | None = None,
    advance: Callable[[int], None] | None = None,
) -> list[views.Comparison]:
    """`trial` is for every pool, or by pool. All sides end at the pool's last recorded round."""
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
    trials = dict.fromkeys(pools, trial) if isinstance(trial, Trial) else trial
    for name, own in trials.items():
        choose(ledgers, name)
        pools[name].prepare(own)
    for record in journal.records(pool):
        if record.pool in trials:
            pools[record.pool].rerun(record)
            if advance:
                advance(1)
    return [pools[name].comparison(own) for name, own in sorted(trials.items())]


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
            by_role=by_role(self.meter),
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

    def prepare(self, trial: Trial) -> None:
        """A rerun with nothing changed shows what is due to the rerun, and not to the change."""
        for each in [trial] if trial == Trial() else [Trial(), trial]:
            self._reruns.append((Rerun(self._start, self._lives, each), _Side(load(self._start))))

    def rerun(self, record: Record) -> None:
        if self._first_round <= record.seq <= self._lives.ledger.round_seq:
            for rerun, side in self._reruns:
                side.follow(rerun.follow(record))

    def comparison(self, trial: Trial) -> views.Comparison:
        until, outcomes = self._lives.ledger.time, []
        for rerun, side in self._reruns:
            side.follow(rerun.catch_up(until))
            outcomes.append(side.outcome(until))
        before, after = self._reruns[0][0], self._reruns[-1][0]
        return views.Comparison(
            pool=self._name,
            changed=dict(trial.settings),
            roles=list(trial.roles),
            windows=list(trial.windows),
            pruned=trial.prune,
            recorded=self._recorded.outcome(until),
            unchanged=outcomes[0],
            replayed=outcomes[-1],
            moved=sum(before.nodes.get(n, node) != node for n, node in after.nodes.items()),
            rejected=after.rejected,
        )
