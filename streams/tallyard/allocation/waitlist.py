"""Waiting claims, arranged so that a change wakes only those that it could help.

Claims that are alike in role, priority and what they ask for stand in one `Line`, and only its
head is tried. A line whose head fails is parked behind a `Gate`, with every other line that the
same condition holds back. Waking too many is harmless, since a failed try changes nothing; waking
too few is a fault, because a ledger restored from a snapshot starts with every line awake.
"""

from collections.abc import Hashable, Iterable
from heapq import heappop, heappush

from tallyard.allocation.fitter import Fitter
from tallyard.allocation.shares import Shares
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.placement.demand import Demand

CROWD = 8
"""A gate with more lines than this opens without waking each: most would only be parked again."""


class Line:
    __slots__ = ("_arrivals", "claims", "demand", "gate", "key", "priority", "role")

    def __init__(self, key: Hashable, role: Role, priority: int, demand: Demand) -> None:
        self.key = key
        self.role = role
        self.priority = priority
        self.demand = demand
        self.gate: Gate | None = None
        self.claims: dict[int, ClaimState] = {}
        """By arrival."""
        self._arrivals: list[int] = []

    @property
    def head(self) -> ClaimState:
        return self.claims[self._arrivals[0]]

    @property
    def order(self) -> tuple[int, int]:
        return -self.priority, self._arrivals[0]

    def add(self, claim: ClaimState) -> bool:
        """Whether it became the head."""
        self.claims[claim.arrival] = claim
        heappush(self._arrivals, claim.arrival)
        return self._arrivals[0] == claim.arrival

    def remove(self, claim: ClaimState) -> bool:
        """Whether it was the head."""
        arrivals, claims = self._arrivals, self.claims
        was_head = arrivals[0] == claim.arrival
        del claims[claim.arrival]
        if len(arrivals) > 2 * len(claims) + 16:
            arrivals[:] = sorted(claims)
        while arrivals and arrivals[0] not in claims:
            heappop(arrivals)
        return was_head


class Gate:
    __slots__ = ("for_quota", "key", "lines", "watchers")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.lines: dict[Role, dict[Line, None]] = {}
        self.for_quota = False
        self.watchers: list[tuple[Watch, Hashable]] = []
        """Where it is listed while it is closed."""


class Watch:
    """Closed gates, by the thing whose change opens them."""

    def __init__(self) -> None:
        self.gates: dict[Hashable, dict[Gate, None]] = {}

    def add(self, subject: Hashable, gate: Gate) -> None:
        self.gates.setdefault(subject, {})[gate] = None

    def discard(self, subject: Hashable, gate: Gate) -> None:
        gates = self.gates[subject]
        del gates[gate]
        if not gates:
            del self.gates[subject]


class Agenda:
    """A set of lines: the first is that of the lowest share, then priority, then arrival."""

    def __init__(self, shares: Shares) -> None:
        self.lines: dict[Line, tuple[int, int, int, Line]] = {}
        self._roles = shares.new_order()
        self._heaps: dict[Role, list[tuple[int, int, int, Line]]] = {}
        self._counts: dict[Role, int] = {}
        self._added = 0

    def add(self, line: Line) -> None:
        """Also after its head has changed."""
        role = line.role
        if line not in self.lines:
            count = self._counts[role] = self._counts.get(role, 0) + 1
            if count == 1:
                self._heaps[role] = []
                self._roles.add(role)
        self._added += 1
        entry = self.lines[line] = (*line.order, self._added, line)
        heappush(self._heaps[role], entry)

    def discard(self, line: Line) -> None:
        if self.lines.pop(line, None) is not None:
            role = line.role
            self._counts[role] -= 1
            if not self._counts[role]:
                del self._counts[role], self._heaps[role]
                self._roles.remove(role)

    def first(self) -> Line | None:
        if not self.lines:
            return None
        heap = self._heaps[self._roles.first()]
        while self.lines.get(heap[0][3]) is not heap[0]:
            heappop(heap)
        return heap[0][3]


class Waitlist:
    def __init__(self, ledger: Ledger, shares: Shares, fitter: Fitter) -> None:
        self._ledger = ledger
        self._shares = shares
        self._fitter = fitter
        self.lines: dict[Hashable, Line] = {}
        self.line_of: dict[ClaimState, Line] = {}
        self.by_role: dict[Role, dict[Line, None]] = {}
        self.by_top_role: dict[Role, dict[Line, None]] = {}
        self.awake = Agenda(shares)
        self.renewed: dict[Line, None] = {}
        """Lines that are new, gone, or have a new head. The scheduler drains this."""
        self._roles = shares.new_order()
        self._gates: dict[Hashable, Gate] = {}
        self._open_crowds: dict[Gate, None] = {}
        self._gang_heads: dict[str, ClaimState] = {}
        self._soft: dict[Line, None] = {}

    @property
    def has_borrowers(self) -> bool:
        """Whether some waiting claim would be bound as lent, or might."""
        return bool(self._soft) or self._ledger.settings.revocable_by_default

    def sync(self) -> None:
        queue = self._ledger.changes.queue
        gangs: dict[str, None] = {}
        # All leave before any joins: a role may have ended and been made anew in between.
        for claim in queue:
            if claim.spec.gang is not None:
                gangs[claim.spec.gang.name] = None
                self.leave(self._gang_heads.pop(claim.spec.gang.name, claim))
            elif claim in self.line_of:
                self.leave(claim)
        for claim in queue:
            if claim.spec.gang is None and self._is_ready(claim):
                self._join(claim)
        queue.clear()
        for name in gangs:
            self._join_gang(name)

    def first(self) -> Line | None:
        """The first line in fair order that is not known to be held back."""
        best = self.awake.first()
        for gate in self._open_crowds:
            line = self._first_behind(gate)
            if best is None or self._comes_before(line, best):
                best = line
        return best

    def hopeful_lines(self) -> list[Line]:
        """Those of roles with a guarantee or a reservation that are not known to be held back."""
        lines = [*self.awake.lines, *(ln for g in self._open_crowds for ln in lines_behind(g))]
        if self._ledger.reserved_roles:
            return lines
        return [line for line in lines if any(level.guarantee for level in line.role.path)]

    def leave(self, claim: ClaimState) -> None:
        line = self.line_of.pop(claim, None)
        if line is None or not line.remove(claim):
            return
        self.renewed[line] = None
        if line.claims:
            self.wake(line)
            return
        self.awake.discard(line)
        self._leave_gate(line)
        self._soft.pop(line, None)
        del self.lines[line.key]
        _discard(self.by_top_role, line.role.path[-1], line)
        if _discard(self.by_role, line.role, line):
            self._roles.remove(line.role)

    def wake(self, line: Line) -> None:
        if line.gate is not None:
            self._leave_gate(line)
        self.awake.add(line)

    def park(self, line: Line, key: Hashable) -> Gate:
        """Puts the line behind the gate with this key. The caller then closes that gate."""
        gate = self._gates.get(key)
        if gate is None:
            gate = self._gates[key] = Gate(key)
        if line.gate is not gate:
            self.awake.discard(line)
            self._leave_gate(line)
            line.gate = gate
            gate.lines.setdefault(line.role, {})[line] = None
        return gate

    def close(self, gate: Gate, until: Iterable[tuple[Watch, Hashable]], for_quota: bool) -> None:
        self._unwatch(gate)
        gate.for_quota = for_quota
        gate.watchers = list(until)
        for watch, subject in gate.watchers:
            watch.add(subject, gate)

    def open(self, gate: Gate) -> None:
        self._unwatch(gate)
        gate.for_quota = False
        if len(gate.lines) > CROWD:
            self._open_crowds[gate] = None
        else:
            for line in lines_behind(gate):
                self.wake(line)

    def open_all(self) -> None:
        for line in self.lines.values():
            self.wake(line)

    def _is_ready(self, claim: ClaimState) -> bool:
        waits = self._ledger.waiting.get(claim.name) is claim
        return waits and claim.due is None and claim.spec.adopt is None

    def _join_gang(self, name: str) -> None:
        """A gang that is complete waits as one claim, its first waiting member."""
        members = list(self._ledger.gangs.get(name, {}).values())
        waiting = [member for member in members if member.grant is None]
        if waiting and is_complete(members) and all(map(self._is_ready, waiting)):
            self._gang_heads[name] = waiting[0]
            self._join(waiting[0])

    def _join(self, claim: ClaimState) -> None:
        spec = claim.spec
        key: Hashable = claim
        if not (claim.hold or claim.retry or is_unusual(claim) or self._ledger.settings.plugins):
            key = (
                spec.role, spec.priority, spec.tier, spec.resources, spec.constraints(),
                spec.links, spec.host_ports,
            )  # fmt: skip
        line = self.lines.get(key)
        if line is None:
            role = self._ledger.roles[spec.role]
            line = self.lines[key] = Line(key, role, spec.priority, self._fitter.demand(spec))
            if role not in self.by_role:
                self._roles.add(role)
            self.by_role.setdefault(role, {})[line] = None
            self.by_top_role.setdefault(role.path[-1], {})[line] = None
            if spec.tier in ("lent", "scavenged"):
                self._soft[line] = None
        self.line_of[claim] = line
        if line.add(claim):
            self.renewed[line] = None
            self.wake(line)

    def _first_behind(self, gate: Gate) -> Line:
        role = next(role for role in self._roles if role in gate.lines)
        return min(gate.lines[role], key=lambda line: line.order)

    def _comes_before(self, first: Line, second: Line) -> bool:
        if first.role is second.role:
            return first.order < second.order
        return self._shares.comes_before(first.role, second.role)

    def _leave_gate(self, line: Line) -> None:
        gate, line.gate = line.gate, None
        if gate is not None and _discard(gate.lines, line.role, line) and not gate.lines:
            self._unwatch(gate)
            del self._gates[gate.key]

    def _unwatch(self, gate: Gate) -> None:
        self._open_crowds.pop(gate, None)
        for watch, subject in gate.watchers:
            watch.discard(subject, gate)
        gate.watchers = []


def lines_behind(gate: Gate) -> list[Line]:
    return [line for lines in gate.lines.values() for line in lines]


def is_unusual(claim: ClaimState) -> bool:
    """Whether its fate depends on more than its role and its demand."""
    spec = claim.spec
    return bool(spec.gang or spec.device_claims or spec.blocked is not None)


def is_complete(members: list[ClaimState]) -> bool:
    gang = members[0].spec.gang
    return gang is None or sum(not member.revoked for member in members) >= gang.size


def _discard(table: dict[Role, dict[Line, None]], role: Role, line: Line) -> bool:
    """Whether that was the role's last line."""
    del table[role][line]
    if table[role]:
        return False
    del table[role]
    return True
