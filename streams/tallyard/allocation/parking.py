"""Chooses the gate for a line that failed, and opens gates whose condition may have changed."""

from collections.abc import Hashable, Iterable

from tallyard.allocation.quota import Quota, Shortfall
from tallyard.allocation.request import Request
from tallyard.allocation.waitlist import Gate, Line, Waitlist, Watch, is_unusual, lines_behind
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex
from tallyard.placement.sleepers import Sleepers


class _RoomWatch(Watch):
    def __init__(self, index: NodeIndex) -> None:
        super().__init__()
        self.sleepers = Sleepers(index)

    def add(self, subject: Hashable, gate: Gate) -> None:
        if subject not in self.gates and isinstance(subject, Demand):
            self.sleepers.add(subject)
        super().add(subject, gate)

    def discard(self, subject: Hashable, gate: Gate) -> None:
        super().discard(subject, gate)
        if subject not in self.gates and isinstance(subject, Demand):
            self.sleepers.discard(subject)


class Parking:
    def __init__(self, ledger: Ledger, waitlist: Waitlist, quota: Quota, index: NodeIndex) -> None:
        self._ledger = ledger
        self._waitlist = waitlist
        self._quota = quota
        self._room = _RoomWatch(index)
        self._role = Watch()
        self._headroom = Watch()
        self._anything = Watch()
        self._obstructed = Watch()

    def park(self, line: Line, request: Request) -> None:
        waitlist, terms, claim = self._waitlist, request.terms, request.claim
        own_role = (self._role, line.role.path[-1])
        ways = request.ways
        by_reservation = bool(self._ledger.reserved_roles) and (
            self._ledger.settings.revocable_by_default or any(way[1] == "own" for way in ways)
        )
        if is_unusual(claim) or by_reservation:
            waitlist.close(waitlist.park(line, line), [(self._anything, None)], False)
        elif terms.over_limit or (not ways and not terms.short):
            waitlist.close(waitlist.park(line, line), [own_role], True)
        elif not ways:
            short = terms.short[0]
            gate = waitlist.park(line, (line.demand, claim.spec.host_ports, "headroom", short))
            waitlist.close(gate, [(self._headroom, short)], True)
        elif request.is_special or claim.hold or claim.retry:
            until = [(self._room, line.demand), own_role]
            if terms.inside and terms.short:
                until = [(self._anything, None)]
            waitlist.close(waitlist.park(line, line), until, False)
        else:
            self._park_for_room(line, (line.demand, claim.spec.host_ports, len(ways)))

    def park_obstructed(self, line: Line) -> None:
        """For a line that some node holds back by having room: a selector fails there."""
        gate = self._waitlist.park(line, line)
        self._waitlist.close(gate, [(self._anything, None), (self._obstructed, None)], False)

    def wake_obstructed(self) -> list[Line]:
        """After any change to a node."""
        return self._open(self._obstructed, None) if self._obstructed.gates else []

    def wake(self, nodes: Iterable[Node], roles: Iterable[Role]) -> list[Line]:
        """After these nodes gained room and these roles' use fell. Returns the lines that
        guarantees no longer hold back, which may now have a right to revoke."""
        waitlist, ledger = self._waitlist, self._ledger
        if self._room.gates:
            for demand in self._room.sleepers.wake(nodes):
                self._open(self._room, demand)
        for node in nodes:
            for name in node.holds:
                if (line := waitlist.line_of.get(ledger.claims[name])) is not None:
                    waitlist.wake(line)
        for role in roles:
            top = role.path[-1]
            self._open(self._role, top)
            if self._headroom.gates or ledger.tree.guaranteed:
                self._wake_newly_covered(top)
        return self._open(self._anything, None) + self._wake_by_headroom()

    def wake_by_use(self) -> list[Line]:
        """A grant that uses a guarantee up can end what others are owed, or make a claim lent."""
        settings = self._ledger.settings
        lent_now = self._open(self._anything, None) if settings.revocable_by_default else []
        return lent_now + self._wake_by_headroom()

    def _park_for_room(self, line: Line, key: tuple[Hashable, ...]) -> None:
        """Lines that share a headroom gate ask for the same room, so they stay together."""
        gate = line.gate
        shared = gate is not None and isinstance(gate.key, tuple) and key[2] == 1
        if gate is None or not shared:
            gate = self._waitlist.park(line, key)
        self._waitlist.close(gate, [(self._room, line.demand)], False)

    def _wake_newly_covered(self, top: Role) -> None:
        if top.guarantee or top.children:
            for line in list(self._waitlist.by_top_role.get(top, ())):
                if line.gate is not None and line.gate.for_quota:
                    self._waitlist.wake(line)

    def _wake_by_headroom(self) -> list[Line]:
        parts = [part for part in self._headroom.gates if isinstance(part, Shortfall)]
        ready = [part for part in parts if self._quota.has_headroom(part)]
        return [line for part in ready for line in self._open(self._headroom, part)]

    def _open(self, watch: Watch, subject: Hashable) -> list[Line]:
        gates = list(watch.gates.get(subject, ()))
        revocable = watch is not self._room and (self._ledger.borrowers or self._ledger.leaving)
        lines = [line for gate in gates for line in lines_behind(gate)] if revocable else []
        for gate in gates:
            self._waitlist.open(gate)
        return lines
