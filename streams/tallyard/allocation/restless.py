"""Which lines could have gained the right, or the chance, to revoke since they last tried."""

from collections.abc import Iterable
from itertools import count, takewhile

from sortedcontainers import SortedList

from tallyard.allocation.exposure import FEW_BORROWERS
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
"""With more changed nodes than this, and few lines, every line simply tries again."""

_Entry = tuple[int, int, Line]
"""A line's top role's share with its head, a serial number, and the line. The share can only have
risen since, because a line tries again whenever its role's use falls."""


class Restless:
    def __init__(self, ledger: Ledger, shares: Shares, waitlist: Waitlist) -> None:
        self._ledger = ledger
        self._shares = shares
        self._waitlist = waitlist
        self._agenda = Agenda(shares)
        self._suspects: dict[Line, dict[Node, None]] = {}
        """For lines on the agenda that need look at only some nodes, those nodes."""
        self._entries: dict[Line, _Entry] = {}
        self._resting: dict[Demand, SortedList[_Entry]] = {}
        """The lines that have tried in vain, lowest share first."""
        self._privileged: dict[Demand, dict[Line, None]] = {}
        """Those of them whose right does not depend on shares."""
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
            self._clear_noticed()

    def next(self) -> tuple[Line, dict[Node, None] | None] | None:
        """The first line in fair order that should try, and the nodes to try if not all."""
        self._rouse()
        line = self._agenda.first()
        if line is None:
            return None
        self._agenda.discard(line)
        return line, self._suspects.pop(line, None)

    def rest(self, line: Line, privileged: bool, watchful: bool) -> None:
        """After a vain try."""
        self._forget(line)
        share = self._shares.held_share((line.role.path[-1], False), line.demand.physical.amounts)
        entry = self._entries[line] = (share, next(self._serials), line)
        if line.demand not in self._resting:
            self._resting[line.demand] = SortedList()
        self._resting[line.demand].add(entry)
        if privileged:
            self._privileged.setdefault(line.demand, {})[line] = None
        if watchful or is_unusual(line.head):
            self._watchful[line] = None

    def _rouse(self) -> None:
        if not (self._everyone or self._lines or self._nodes or self._eased or self._risen):
            return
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
        ledger, highest = self._ledger, -1
        for top in self._risen:
            if len(top.borrowers) > FEW_BORROWERS:
                highest = max(highest, self._shares.share(top))
            else:
                nodes = (ledger.nodes[ledger.claims[name].placed.node] for name in top.borrowers)
                self._nodes.update(dict.fromkeys(nodes))
        if self._everyone or len(self._nodes) > max(MANY_NODES, len(self._entries) // 8):
            return lines | dict.fromkeys([*self._agenda.lines, *waitlist.lines.values()])
        if self._nodes or self._eased or self._risen:
            lines.update(self._watchful)
        for top in self._eased:
            lines.update(waitlist.by_top_role.get(top, ()))
        for top in self._risen:
            if (top.borrowers and top.children) or self._ledger.settings.revocable_by_default:
                lines.update(waitlist.by_top_role.get(top, ()))
        for entries in self._resting.values() if highest >= 0 else ():
            lines.update(dict.fromkeys(_up_to(entries, highest)))
        return lines

    def _helped_by(self, node: Node) -> list[Line]:
        ledger = self._ledger
        borrowers = borrowers_on(ledger, [node])
        if not borrowers and not any(claim.revoked for claim in node.claims.values()):
            return []
        lines: list[Line] = []
        ranked: list[tuple[int, Resources]] = []
        for victim in borrowers:
            top, grant = ledger.roles[victim.spec.role].path[-1], victim.placed
            for line in self._waitlist.by_top_role.get(top, ()):
                if line in self._entries and (top.children or line.priority > victim.spec.priority):
                    lines.append(line)
            without = self._shares.held_share((top, False), charged(ledger, grant).amounts, -1)
            ranked.append((without, physical(grant)))
        ranked.sort(key=lambda victim: victim[0], reverse=True)
        free, rungs = node.future_view().free, []
        for share_without, freed in ranked:
            free = dict(free)
            add_amounts(free, freed.items)
            rungs.append((share_without, free))
        for demand, entries in self._resting.items():
            wanted = demand.physical.items
            if fits_in(wanted, free):
                lines += self._privileged.get(demand, ())
                # The last victim that it needs has the lowest share, and sets the bar.
                bar = next((share for share, room in rungs if fits_in(wanted, room)), -1)
                lines += _up_to(entries, bar)
        return lines

    def _forget(self, line: Line) -> None:
        self._watchful.pop(line, None)
        if (entry := self._entries.pop(line, None)) is not None:
            self._privileged.get(line.demand, {}).pop(line, None)
            entries = self._resting[line.demand]
            entries.remove(entry)
            if not entries:
                del self._resting[line.demand]
                self._privileged.pop(line.demand, None)

    def _clear_noticed(self) -> None:
        self._nodes, self._eased, self._risen, self._lines = {}, {}, {}, {}


def _up_to(entries: Iterable[_Entry], share: int) -> list[Line]:
    return [entry[2] for entry in takewhile(lambda entry: entry[0] <= share, entries)]
