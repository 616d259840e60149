"""Oversubscription: scavenged supply from measured use, and corrections under pressure."""

from tallyard.allocation.lifecycle import LifeCycle
from tallyard.allocation.round import Round
from tallyard.ledger.ledger import Ledger
from tallyard.model.event import Event
from tallyard.model.events import SetPool
from tallyard.model.record import Record


class Oversubscriber:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def problem(self, event: SetPool) -> str | None:
        """The reason to reject these settings."""
        if event.oversubscription and event.oversubscription.estimator not in ("none", "fixed"):
            return "oversubscription: the estimator is `none` or `fixed`"
        return None

    def observe(self, event: Event) -> None:
        """Called with each accepted event just before it is applied, in replay too."""

    def replayed(self, record: Record) -> None:
        """Called after a recorded round has been applied, in place of `decide`."""

    def decide(self, round: Round, life_cycle: LifeCycle) -> None:
        """Notes new supply, and throttles or revokes, before waiting claims are served."""

    def recheck(self, round: Round) -> None:
        """After claims have been served and before offers are made. It may only lower supply."""

    def next_due(self) -> int | None:
        """On the ledger's `uptime` clock."""
        return None
