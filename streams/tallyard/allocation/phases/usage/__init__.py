"""Oversubscription: scavenged supply from measured use, and corrections under pressure."""

from collections.abc import Container, Iterable

from tallyard.allocation.phases.life_cycle import LifeCycle
from tallyard.allocation.phases.round import Round
from tallyard.allocation.phases.usage import qos
from tallyard.allocation.phases.usage.extensions import make_controller
from tallyard.allocation.phases.usage.supply import supply_of
from tallyard.ledger.node import Node
from tallyard.model.notes import Supply


class Oversubscriber:
    def __init__(self, round: Round, life_cycle: LifeCycle) -> None:
        self._round, self._life_cycle = round, life_cycle
        self._ledger = ledger = round.ledger
        self._controller = make_controller(ledger.settings.oversubscription)
        ledger.changes.doubted.update((n.name, None) for n in ledger.nodes.values() if n.supply)
        self._settled: tuple[int, Container[str]] = 0, ()
        """Nodes whose supply was worked out in this round, and the last command's `seq` then."""

    def decide(self) -> None:
        """Notes new supply, and throttles or revokes, before waiting claims are served."""
        ledger, changes = self._ledger, self._ledger.changes
        self._settled = 0, ()
        if changes.oversubscription:
            changes.oversubscription = False
            self._follow_setting()
        if changes.reported:
            names, changes.reported = changes.reported, {}
            reported = self._nodes(names)
            for node in reported:
                if self._controller is not None:
                    account, evict = ledger.usage.accounts[node.name], self._life_cycle.evict
                    qos.correct(self._round, self._controller, node, account, evict)
            self._supply(reported, may_rise=True)
            self._settled = ledger.command_seq, names
        if changes.doubted:
            doubted, changes.doubted = self._nodes(changes.doubted), {}
            self._supply(doubted, may_rise=False)
        self.recheck()

    def recheck(self) -> None:
        """After claims have been served and before offers are made. It may only lower supply."""
        ledger = self._ledger
        if ledger.usage.accounts and (touched := ledger.changes.touched):
            seq, names = self._settled
            settled = names if seq == ledger.command_seq else ()
            supplying = self._nodes(n.name for n in touched if n.name not in settled and n.supply)
            self._supply(supplying, may_rise=False)

    def _follow_setting(self) -> None:
        """The ledger has just withdrawn all estimated supply."""
        self._controller = make_controller(self._ledger.settings.oversubscription)
        nodes = self._nodes(self._ledger.nodes)
        self._supply(nodes, may_rise=True)
        if self._controller is None:
            capped = [c for node in nodes for c in node.claims.values() if c.cap and not c.revoked]
            for claim in sorted(capped, key=lambda claim: claim.arrival):
                qos.set_cap(self._round, claim, None)

    def _supply(self, nodes: list[Node], may_rise: bool) -> None:
        for node in nodes if self._ledger.settings.oversubscription.estimates else ():
            supply = supply_of(self._ledger, node, may_rise)
            if supply is not node.supply:
                self._round.note(Supply, node=node.name, resources=supply)

    def _nodes(self, names: Iterable[str]) -> list[Node]:
        """Those that are up, in an order that does not depend on how they came to be listed."""
        nodes = self._ledger.nodes
        return [nodes[name] for name in sorted(names) if name in nodes]
