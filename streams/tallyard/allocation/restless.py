"""Which waiting lines could have gained the right, or the chance, to revoke since they last tried."""

from collections.abc import Iterable
from itertools import count

from sortedcontainers import SortedList

from tallyard.allocation.shares import Shares
from tallyard.allocation.victims import borrowers_on
from tallyard.allocation.waitlist import Agenda, Line, Waitlist, is_unusual
from tallyard.ledger.accounts import charged
from tallyard.ledger.claim import physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.resources import add_amounts, fits_in
from tallyard.placement.demand import Demand

MANY_NODES = 64
"""With more changed nodes than this, every line simply tries again."""

_Entry = tuple[int, int, Line]
"""A line by its top role's share with its head, as it was when it last tried. It can only have
risen since, because a line tries again whenever its role's use falls."""


class Restless:
    def __init__(self, ledger: Ledger, shares: Shares, waitlist: Waitlist) -> None:
        self._ledger = ledger
        self._shares = shares
        self._waitlist = waitlist
        self._agenda = Agenda(shares)
        self._suspects: dict[Line, dict[Node, None]] = {}
        """For lines that need look at only some nodes, those nodes."""
        self._entries: dict[Line, _Entry] = {}
        self._by_demand: dict[Demand, SortedList[_Entry]] = {}
        self._outshared: SortedList[_Entry] = SortedList()
        self._privileged: dict[Line, None] = {}
        """Lines whose right does not depend on shares, or whose search cannot be narrowed."""
        self._numbers = count()
        self._nodes: dict[Node, None] = {}
        self._eased: dict[Role, None] = {}
        self._risen: dict[Role, None] = {}
        self._lines: dict[Line, None] = {}
        self._everyone = True

    def notice(
        self,
        nodes: Iterable[Node] = (),
        eased: Iterable[Role] = (),
        risen: Iterable[Role] = (),
        lines: Iterable[Line] = (),
    ) -> None:
        if not self._everyone:
            self._nodes.update(dict.fromkeys(nodes))
            self._eased.update((role.path[-1], None) for role in eased)
            self._risen.update((role.path[-1], None) for role in risen)
            self._lines.update(dict.fromkeys(lines))

    def notice_everything(self) -> None:
        if not self._everyone:
            self._everyone = True
            for table in (self._entries, self._by_demand, self._outshared, self._privileged):
                table.clear()
            self._clear_noticed()

    def next(self) -> tuple[Line, dict[Node, None] | None] | None:
        """The first line in fair order that should try, and the nodes to try if not all."""
        self._rouse()
        line = self._agenda.first()
        if line is None:
            return None
        self._agenda.discard(line)
        self._forget(line)
        return line, self._suspects.pop(line, None)

    def rest(self, line: Line, privileged: bool, outshared: bool) -> None:
        share = self._shares.share_if((line.role.path[-1], False), line.demand.physical.amounts)
        entry = self._entries[line] = (share, next(self._numbers), line)
        self._by_demand.setdefault(line.demand, SortedList()).add(entry)
        if outshared:
            self._outshared.add(entry)
        if privileged:
            self._privileged[line] = None

    def _rouse(self) -> None:
        waitlist = self._waitlist
        self._shares.sync()
        if self._everyone or len(self._nodes) > MANY_NODES:
            self._lines.update(dict.fromkeys([*self._agenda.lines, *waitlist.lines.values()]))
            self._nodes.clear()
        for top in self._eased:
            self._lines.update(waitlist.by_top_role.get(top, ()))
        for top in self._risen:
            if top.borrowers:
                rivals = self._outshared.irange(maximum=(self._shares.share(top) + 1,))
                self._lines.update((entry[2], None) for entry in rivals)
                if top.children:
                    self._lines.update(waitlist.by_top_role.get(top, ()))
        for line in self._lines:
            self._suspects.pop(line, None)
            self._forget(line)
            if line.claims:
                self._agenda.add(line)
            else:
                self._agenda.discard(line)
        for node in self._nodes:
            if self._ledger.nodes.get(node.name) is node and any(
                claim.revoked or claim.placed.tier != "firm" for claim in node.claims.values()
            ):
                for line in self._helped_by(node):
                    self._suspect(line, node)
        self._everyone = False
        self._clear_noticed()

    def _helped_by(self, node: Node) -> list[Line]:
        ledger = self._ledger
        lines = list(self._privileged) + list(self._suspects)
        ranked = []
        for victim in borrowers_on(ledger, [node]):
            top = ledger.roles[victim.spec.role].path[-1]
            lines += (
                line
                for line in self._waitlist.by_top_role.get(top, ())
                if top.children or line.priority > victim.spec.priority
            )
            without = self._shares.share_if(
                (top, False), charged(ledger, victim.placed).amounts, -1
            )
            ranked.append((without, physical(victim.placed)))
        ranked.sort(key=lambda victim: victim[0], reverse=True)
        if node.future is None:
            node.future = node.future_room()
        for demand, entries in self._by_demand.items():
            if not ranked or entries[0][0] > ranked[0][0]:
                continue
            # The lowest share that some victim must be left with is the most a claimant may have.
            free = dict(node.future.free)
            for bar, freed in ranked:
                add_amounts(free, freed.items)
                if fits_in(demand.physical.items, free):
                    lines += (entry[2] for entry in entries.irange(maximum=(bar + 1,)))
                    break
        return lines

    def _suspect(self, line: Line, node: Node) -> None:
        if line not in self._agenda.lines:
            self._agenda.add(line)
            if not is_unusual(line.head):
                self._suspects[line] = {}
        if line in self._suspects:
            self._suspects[line][node] = None

    def _forget(self, line: Line) -> None:
        self._privileged.pop(line, None)
        if (entry := self._entries.pop(line, None)) is not None:
            self._outshared.discard(entry)
            self._by_demand[line.demand].remove(entry)
            if not self._by_demand[line.demand]:
                del self._by_demand[line.demand]

    def _clear_noticed(self) -> None:
        for table in (self._nodes, self._eased, self._risen, self._lines):
            table.clear()
