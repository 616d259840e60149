"""Each node's last usage report. Replaying keeps none, so they are picked from the records."""

from typing import NamedTuple

from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Reject
from tallyard.model.events import NodeDown, Usage
from tallyard.model.record import Record
from tallyard.model.resources import Amounts, add_amounts


class Report(NamedTuple):
    time: int
    usage: Usage

    def total(self) -> Amounts:
        """A resource measured at zero is in it; one that is not measured is not."""
        parts = [self.usage.system, *self.usage.claims.values()]
        total: Amounts = {}
        for part in parts:
            add_amounts(total, part.items)
        return {name: total.get(name, 0) for part in parts for name in part.amounts}


class Reports:
    def __init__(self) -> None:
        self._last: dict[tuple[str, str], Report | None] = {}

    def observe(self, record: Record) -> None:
        rejected = {command.event for command in record.commands if type(command) is Reject}
        for position, event in enumerate(record.events):
            if type(event) is Usage and position not in rejected:
                self._last[record.pool, event.node] = Report(record.time, event)
            elif type(event) is NodeDown:
                self._last[record.pool, event.node] = None

    def complete(self, ledger: Ledger) -> None:
        """Adds, from the snapshot that a ledger began with, nodes that have not reported since."""
        if ledger.policy_state:
            from tallyard.allocation.usage import last_reports

            for node, report in last_reports(ledger).items():
                self._last.setdefault((ledger.pool, node), Report(*report))

    def of(self, pool: str, node: str) -> Report | None:
        return self._last.get((pool, node))
