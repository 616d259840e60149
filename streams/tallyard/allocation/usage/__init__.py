"""Oversubscription: scavenged supply from measured use, and corrections under pressure.

What is learned changes only in `observe` and `_close_round`, which run whether a round is decided
or replayed. Deciding only reads it, so a replay and a snapshot restore it exactly.
"""

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from tallyard.allocation.round import Round
from tallyard.allocation.usage import qos
from tallyard.allocation.usage.extensions import make_controller, make_estimator, missing_extension
from tallyard.allocation.usage.reports import Account
from tallyard.allocation.usage.saved import POLICY, Saved, last_reports, saved_in, to_bytes
from tallyard.allocation.usage.supply import Supplier
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.timers import Timers
from tallyard.model.event import Event
from tallyard.model.events import NodeDown, Release, SetPool, Usage
from tallyard.model.notes import AnyNote, NodeSilent, Supply
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.record import Record

if TYPE_CHECKING:  # It loads numba, which those who only read history do without.
    from tallyard.allocation.lifecycle import LifeCycle

__all__ = ["Oversubscriber", "last_reports", "missing_extension"]


class Oversubscriber:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        saved = saved_in(ledger)
        self._accounts = {n: each for n, each in saved.accounts.items() if n in ledger.nodes}
        self._configure(ledger.settings.oversubscription, saved.estimator)
        self._watch_all(ledger.settings.usage_stale_ms)
        if POLICY in ledger.policy_state or POLICY in ledger.policy_savers:
            ledger.policy_savers[POLICY] = self._save
        self._reported: dict[str, None] = {}
        self._doubted = dict.fromkeys(name for name, node in ledger.nodes.items() if node.supply)
        """Nodes whose supply may have to fall, though the ledger does not show them as changed."""
        self._reconfigured = False
        self._settled: tuple[int, Container[str]] = 0, ()
        """Nodes whose supply was worked out in this round, and the last command's `seq` then."""

    def problem(self, event: SetPool) -> str | None:
        """The reason to reject these settings."""
        setting = event.oversubscription
        if setting is None:
            return None
        if missing := missing_extension(setting):
            return f"oversubscription: {missing}"
        try:
            make_estimator(setting)
            make_controller(setting)
        except ValueError as error:
            return f"oversubscription: {error}"
        return None

    def observe(self, event: Event) -> None:
        """Called with each accepted event just before it is applied, in replay too."""
        if type(event) is Usage:
            self._on_usage(event)
        elif type(event) is SetPool:
            self._on_pool(event)
        elif not self._accounts:
            return
        elif type(event) is Release:
            claim = self._ledger.leaving.get(event.claim)
            if claim is not None and (account := self._accounts.get(claim.placed.node)):
                account.note_departure(claim.name, self._ledger.time)
        elif type(event) is NodeDown:
            self._forget(event.node)

    def replayed(self, record: Record) -> None:
        """Called after a recorded round has been applied, in place of `decide`."""
        self._close_round(record.notes)
        self._reported.clear()
        self._reconfigured = False

    def decide(self, round: Round, life_cycle: "LifeCycle") -> None:
        """Notes new supply, and throttles or revokes, before waiting claims are served."""
        self._settled = 0, ()
        if self._accounts:
            self._close_round(round.notes)
        if self._reconfigured:
            self._reconfigured = False
            self._follow_setting(round)
        if self._reported:
            names, self._reported = self._reported, {}
            reported = self._nodes(names)
            for node in reported:
                account = self._accounts[node.name]
                if self._controller is not None:
                    qos.correct(round, self._controller, node, account, life_cycle.evict)
            self._supply(round, reported, may_rise=True)
            self._settled = self._ledger.command_seq, names
        if self._doubted:
            doubted, self._doubted = self._nodes(self._doubted), {}
            self._supply(round, doubted, may_rise=False)
        self.recheck(round)

    def recheck(self, round: Round) -> None:
        """After claims have been served and before offers are made. It may only lower supply."""
        if self._estimates and (touched := self._ledger.changes.touched):
            seq, names = self._settled
            settled = names if seq == self._ledger.command_seq else ()
            supplying = self._nodes(n.name for n in touched if n.name not in settled and n.supply)
            self._supply(round, supplying, may_rise=False)

    def next_due(self) -> int | None:
        """On the ledger's `uptime` clock."""
        return self._staleness.first() if self._estimates else None

    def _on_usage(self, report: Usage) -> None:
        ledger = self._ledger
        node = ledger.nodes.get(report.node)
        if node is None:
            return
        account = self._accounts.get(node.name)
        if account is None:
            account = self._accounts[node.name] = Account()
            ledger.policy_savers[POLICY] = self._save
        if taken := account.take(ledger, node, report):
            qos.note_shortage(node, account, ledger.settings.oversubscription)
            self._reported[node.name] = None
        if not account.fresh:
            self._staleness.cancel((node.name,))
            self._doubted[node.name] = None
        elif taken:
            self._supplier.learn(node, account)
            self._staleness.set((node.name,), account.measured + ledger.settings.usage_stale_ms)

    def _on_pool(self, event: SetPool) -> None:
        before, after = self._ledger.settings.oversubscription, event.oversubscription
        if after is not None and after != before:
            goes_on = (before.estimator, before.source) == (after.estimator, after.source)
            self._configure(after, self._learned() if goes_on else None)
            self._reconfigured = True
            for account in () if goes_on else self._accounts.values():
                account.headroom.clear()
        if event.usage_stale_ms is not None:
            self._watch_all(event.usage_stale_ms)

    def _configure(self, setting: Oversubscription, learned: bytes | None) -> None:
        estimator = make_estimator(setting)
        if estimator is not None and learned is not None:
            estimator.load(learned)
        self._supplier = Supplier(setting, estimator)
        self._controller = make_controller(setting)
        self._estimates = setting.estimates

    def _watch_all(self, stale_ms: int) -> None:
        self._staleness = Timers()
        for name, account in self._accounts.items():
            if account.fresh:
                self._staleness.set((name,), account.measured + stale_ms)

    def _close_round(self, notes: Iterable[AnyNote]) -> None:
        for note in notes:
            if type(note) is NodeSilent:
                self._forget(note.node)
        for (name,) in self._staleness.pop_due(self._ledger.uptime):
            self._accounts[name].fresh = False
            self._doubted[name] = None

    def _forget(self, name: str) -> None:
        if self._accounts.pop(name, None) is not None:
            self._staleness.cancel((name,))
            self._reported.pop(name, None)
            if self._supplier.estimator is not None:
                self._supplier.estimator.forget(name)

    def _follow_setting(self, round: Round) -> None:
        """The ledger has just withdrawn all estimated supply."""
        nodes = self._nodes(self._ledger.nodes)
        self._supply(round, nodes, may_rise=True)
        if self._controller is None:
            capped = [c for node in nodes for c in node.claims.values() if c.cap and not c.revoked]
            for claim in sorted(capped, key=lambda claim: claim.arrival):
                qos.set_cap(round, claim, None)

    def _supply(self, round: Round, nodes: list[Node], may_rise: bool) -> None:
        for node in nodes if self._estimates else ():
            supply = self._supplier.supply(node, self._accounts.get(node.name), may_rise)
            if supply is not node.supply:
                round.note(Supply, node=node.name, resources=supply)

    def _nodes(self, names: Iterable[str]) -> list[Node]:
        """Those that are up, in an order that does not depend on how they came to be listed."""
        nodes = self._ledger.nodes
        return [nodes[name] for name in sorted(names) if name in nodes]

    def _learned(self) -> bytes | None:
        estimator = self._supplier.estimator
        return estimator.save() if estimator is not None else None

    def _save(self) -> bytes:
        return to_bytes(Saved(self._accounts, self._learned()))
