"""A ledger, with the sums and the map that the console keeps beside it.

Both follow what a round changed, so a look at a large pool costs little more than at a small one.
"""

from collections.abc import Callable, Hashable

from tallyard.console.pool_map import PoolMap
from tallyard.console.views import Sample
from tallyard.history.describe import as_of
from tallyard.history.steps import names_of
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import advance
from tallyard.model.commands import Grant, JobEnd, Requeue
from tallyard.model.events import Accept, Cancel
from tallyard.model.jobs import task_name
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
        self._map = PoolMap()
        self._outdated: set[str] = set()
        self._all_outdated = True
        self._answers: dict[Hashable, bytes] = {}
        self._is_counting = False

    def skip(self, record: Record) -> None:
        """As `apply`, but quicker as long as neither the sums nor the map have been asked for."""
        if self._is_counting:
            self.apply(record)
        else:
            self._answers.clear()
            advance({self.ledger.pool: self.ledger}, record)

    def apply(self, record: Record) -> set[str]:
        """Returns the claims that the round names, and their gangs and jobs."""
        self._start_counting()
        ledger = self.ledger
        changes, devices = ledger.changes, ledger.inventory.version
        self._answers.clear()
        named = claims_in(record)
        wholes = self._wholes(named) | self._jobs_in(record)
        advance({ledger.pool: ledger}, record)
        for name in named:
            self._recount(name)
        if ledger.inventory.version != devices:
            self._all_outdated = True  # One device may be reached from any number of nodes.
        self._outdated.update(node.name for node in (*changes.touched, *changes.reshaped))
        return named | wholes | self._wholes(named)

    def _wholes(self, names: set[str]) -> set[str]:
        specs = (claim.spec for claim in map(self.ledger.claims.get, names) if claim)
        return {name for spec in specs if spec.gang or spec.job for name in names_of(spec)}

    def _jobs_in(self, record: Record) -> set[str]:
        names: set[str] = set()
        for each in (*record.events, *record.commands):
            if isinstance(each, Cancel | JobEnd | Requeue):
                job = self.ledger.jobs.get(each.job)
                task = job.tasks.get(each.index) if job else None
                names |= {each.job, task_name(each.job, each.index)}
                names.update((*task.live, *task.ended) if task else ())
        return names

    def sample(self) -> Sample:
        self._start_counting()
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

    def pool_map(self) -> PoolMap:
        self._start_counting()
        if self._all_outdated:
            self._outdated.update(self._map.tiles, self.ledger.nodes)
            self._all_outdated = False
        self.redraw()
        return self._map

    def redraw(self) -> PoolMap | None:
        """What has changed on the map since it was last drawn; None if any node may have."""
        if self._all_outdated:
            self._outdated.clear()
            return None
        changes = self._map.changes(self.ledger, self._outdated)
        self._map.update(changes)
        self._outdated.clear()
        return changes

    def remembered(self, question: Hashable, work_out: Callable[[], bytes]) -> bytes:
        """Until the next round, so that a second viewer costs nothing."""
        if question not in self._answers:
            if len(self._answers) >= _ANSWERS_KEPT:
                del self._answers[next(iter(self._answers))]
            self._answers[question] = work_out()
        return self._answers[question]

    def _start_counting(self) -> None:
        if not self._is_counting:
            self._is_counting = True
            for name in self.ledger.claims:
                self._recount(name)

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
                self._outdated.add(grant.node)


def claims_in(record: Record) -> set[str]:
    messages = (*record.events, *record.commands, *record.notes)
    names = {getattr(message, "claim", None) for message in messages}
    names.update(getattr(command, "gainer", None) for command in record.commands)
    for event in record.events:
        if type(event) is Accept:
            names.update(spec.claim for spec in event.claims)
    return {name for name in names if name is not None}
