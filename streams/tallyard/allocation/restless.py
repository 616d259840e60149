"""Which lines could have gained the right, or the chance, to revoke since they last tried."""

from collections.abc import Iterable
from itertools import count, takewhile

from sortedcontainers import SortedList

from tallyard.allocation.shares import Shares
from tallyard.allocation.victims import borrowers_on
from tallyard.allocation.waitlist import Agenda, Line, Waitlist, is_unusual
from tallyard.ledger.accounts import charged
from tallyard.ledger.claim import physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.resources import Resources, add_amounts, fits_in
from tallyard.placement.demand import Demand

MANY_NODES = 64
"""With more changed nodes than this, every line simply tries again."""

_Entry = tuple[int, int, Line]
"""A line's top role's share with its head, a serial number, and the line. The share can only have
risen since, because a line tries again whenever its role's use falls."""


class _Resting:
    """The lines of one demand that have tried in vain, lowest share first."""

    def __init__(self) -> None:
        self.entries: SortedList[_Entry] = SortedList()
        self.passed_over: tuple[int, int] | None = None
        """Lines above this share and below this serial number were not shown some changed node,
        because its borrowers' shares were too low."""


class Restless:
    def __init__(self, ledger: Ledger, shares: Shares, waitlist: Waitlist) -> None:
        self._ledger = ledger
        self._shares = shares
        self._waitlist = waitlist
        self._agenda = Agenda(shares)
        self._suspects: dict[Line, dict[Node, None]] = {}
        """For lines on the agenda that need look at only some nodes, those nodes."""
        self._entries: dict[Line, _Entry] = {}
        self._resting: dict[Demand, _Resting] = {}
        self._outshared: SortedList[_Entry] = SortedList()
        """Lines that met a borrower whose share was too low."""
        self._privileged: dict[Line, None] = {}
        """Lines whose right does not depend on shares."""
        self._watchful: dict[Line, None] = {}
        """Lines that any change may help."""
        self._serials = count()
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
            self._entries, self._resting, self._privileged, self._watchful = {}, {}, {}, {}
            self._outshared.clear()
            self._clear_noticed()

    def next(self) -> tuple[Line, dict[Node, None] | None] | None:
        """The first line in fair order that should try, and the nodes to try if not all."""
        self._rouse()
        line = self._agenda.first()
        if line is None:
            return None
        self._agenda.discard(line)
        return line, self._suspects.pop(line, None)

    def rest(self, line: Line, privileged: bool, outshared: bool, watchful: bool) -> None:
        """After a vain try. If it was of some nodes only, what earlier tries showed still holds."""
        entry = self._entries.get(line)
        if entry is None:
            top = (line.role.path[-1], False)
            share = self._shares.held_share(top, line.demand.physical.amounts)
            entry = self._entries[line] = (share, next(self._serials), line)
            if line.demand not in self._resting:
                self._resting[line.demand] = _Resting()
            self._resting[line.demand].entries.add(entry)
        if outshared and entry not in self._outshared:
            self._outshared.add(entry)
        if privileged:
            self._privileged[line] = None
        if watchful or is_unusual(line.head):
            self._watchful[line] = None

    def _rouse(self) -> None:
        self._shares.sync()
        for line in self._fully_roused():
            self._suspects.pop(line, None)
            self._forget(line)
            if line.claims:
                self._agenda.add(line)
            else:
                self._agenda.discard(line)
        for node in self._nodes if self._entries else ():
            if self._ledger.nodes.get(node.name) is node:
                for line in self._helped_by(node):
                    if line not in self._agenda.lines:
                        self._agenda.add(line)
                        self._suspects[line] = {}
                    self._suspects[line][node] = None
        self._everyone = False
        self._clear_noticed()

    def _fully_roused(self) -> dict[Line, None]:
        lines, waitlist = self._lines, self._waitlist
        if self._everyone or len(self._nodes) > MANY_NODES:
            return lines | dict.fromkeys([*self._agenda.lines, *waitlist.lines.values()])
        if self._nodes or self._eased or self._risen:
            lines.update(self._watchful)
        for top in self._eased:
            lines.update(waitlist.by_top_role.get(top, ()))
        for top in self._risen:
            if (top.borrowers and top.children) or self._ledger.settings.revocable_by_default:
                lines.update(waitlist.by_top_role.get(top, ()))
        if shares := [self._shares.share(top) for top in self._risen if top.borrowers]:
            lines.update((entry[2], None) for entry in _up_to(self._outshared, max(shares)))
            for resting in self._resting.values():
                if resting.passed_over is not None:
                    bar, serial = resting.passed_over
                    near = _up_to(resting.entries, max(shares))
                    lines.update((e[2], None) for e in near if e[0] > bar and e[1] < serial)
        return lines

    def _helped_by(self, node: Node) -> list[Line]:
        ledger = self._ledger
        borrowers = borrowers_on(ledger, [node])
        if not borrowers and not any(claim.revoked for claim in node.claims.values()):
            return []
        lines = list(self._privileged)
        ranked: list[tuple[int, Resources]] = []
        for victim in borrowers:
            top, grant = ledger.roles[victim.spec.role].path[-1], victim.placed
            for line in self._waitlist.by_top_role.get(top, ()):
                if line in self._entries and (top.children or line.priority > victim.spec.priority):
                    lines.append(line)
            without = self._shares.held_share((top, False), charged(ledger, grant).amounts, -1)
            ranked.append((without, physical(grant)))
        ranked.sort(key=lambda victim: victim[0], reverse=True)
        for demand, resting in self._resting.items():
            if (bar := _bar(node, demand, ranked)) is not None:
                lines += (entry[2] for entry in _up_to(resting.entries, bar))
                lowest = resting.passed_over[0] if resting.passed_over else bar
                resting.passed_over = min(lowest, bar), next(self._serials)
        return lines

    def _forget(self, line: Line) -> None:
        self._privileged.pop(line, None)
        self._watchful.pop(line, None)
        if (entry := self._entries.pop(line, None)) is not None:
            self._outshared.discard(entry)
            entries = self._resting[line.demand].entries
            entries.remove(entry)
            if not entries:
                del self._resting[line.demand]

    def _clear_noticed(self) -> None:
        self._nodes, self._eased, self._risen, self._lines = {}, {}, {}, {}


def _bar(node: Node, demand: Demand, ranked: list[tuple[int, Resources]]) -> int | None:
    """The most that a claimant's share may be if it is to clear this node for the demand."""
    free = dict(node.future_view().free)
    for share_without, freed in ranked:
        add_amounts(free, freed.items)
        if fits_in(demand.physical.items, free):
            return share_without
    return None


def _up_to(entries: Iterable[_Entry], share: int) -> Iterable[_Entry]:
    return takewhile(lambda entry: entry[0] <= share, entries)
