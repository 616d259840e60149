"""A ledger, with the sums and the map that the console keeps beside it.

Both follow what a round changed, so a look at a large pool costs little more than at a small one.
"""

from collections.abc import Callable, Hashable

from tallyard.console.node_map import map_node
from tallyard.console.views import MapNode, Sample
from tallyard.history.describe import as_of
from tallyard.history.journal import replay
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Grant
from tallyard.model.events import Accept
from tallyard.model.record import Record
from tallyard.model.resources import Amounts, Measures, add_amounts

_ANSWERS_KEPT = 16


class Picture:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._counted: dict[str, Grant] = {}
        self._firm: Amounts = {}
        self._lent: Amounts = {}
        self._scavenged: Amounts = {}
        self._drawn: dict[str, MapNode] = {}
        self._answers: dict[Hashable, bytes] = {}
        for name in ledger.claims:
            self._recount(name)

    def apply(self, record: Record) -> set[str]:
        """Returns the claims that the round names."""
        ledger = self.ledger
        changes, devices = ledger.changes, ledger.inventory.version
        self._answers.clear()
        replay({ledger.pool: ledger}, record)
        named = claims_in(record)
        for name in named:
            self._recount(name)
        if ledger.inventory.version != devices:
            self._drawn.clear()  # One device may be reached from any number of nodes.
        for node in (*changes.touched, *changes.reshaped):
            self._drawn.pop(node.name, None)
        return named

    def sample(self) -> Sample:
        ledger = self.ledger
        capacity = dict(ledger.totals)
        add_amounts(capacity, ledger.inventory.totals.items())
        return Sample(
            **as_of(ledger),
            nodes=len(ledger.nodes),
            placed=len(self._counted),
            waiting=len(ledger.waiting),
            revoked=len(ledger.leaving),
            capacity=Measures.of(capacity),
            firm=Measures.of(self._firm),
            lent=Measures.of(self._lent),
            scavenged=Measures.of(self._scavenged),
        )

    def drawn(self, name: str) -> MapNode:
        found = self._drawn.get(name)
        if found is None:
            found = self._drawn[name] = map_node(self.ledger, self.ledger.nodes[name])
        return found

    def remembered(self, question: Hashable, work_out: Callable[[], bytes]) -> bytes:
        """Until the next round, so that a second viewer costs nothing."""
        if question not in self._answers:
            if len(self._answers) >= _ANSWERS_KEPT:
                del self._answers[next(iter(self._answers))]
            self._answers[question] = work_out()
        return self._answers[question]

    def _recount(self, name: str) -> None:
        claim = self.ledger.claims.get(name)
        before, after = self._counted.pop(name, None), claim.grant if claim else None
        if after is not None:
            self._counted[name] = after
        if before is after:
            return
        for grant, sign in ((before, -1), (after, 1)):
            if grant is not None:
                tier = self._firm if grant.tier == "firm" else self._lent
                add_amounts(tier, charged(self.ledger, grant).items, sign)
                add_amounts(self._scavenged, grant.scavenged.items, sign)
                self._drawn.pop(grant.node, None)


def claims_in(record: Record) -> set[str]:
    messages = (*record.events, *record.commands, *record.notes)
    names = {getattr(message, "claim", None) for message in messages}
    names.update(getattr(command, "gainer", None) for command in record.commands)
    for event in record.events:
        if type(event) is Accept:
            names.update(spec.claim for spec in event.claims)
    return {name for name in names if name is not None}
