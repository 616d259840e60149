"""Waiters filed in the kernels' table. Alike ones share a line, and only its head is tried."""

from collections.abc import Hashable
from heapq import heappop, heappush

from tallyard.allocation.fairness.shares import FairOrder
from tallyard.allocation.fit.tables.mirror import Mirror
from tallyard.allocation.queue.waiters import Waiter
from tallyard.ledger.roles import Role
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog import treap

_GOLDEN_RATIO = 0.6180339887498949


class Lane:
    """Lines of one role that differ only in amounts, priority and run time."""

    __slots__ = ("cells", "key", "lines", "role", "row", "vain_tries")

    def __init__(self, key: Hashable, cells: tuple[int, ...], role: Role, row: int) -> None:
        self.key = key
        self.cells = cells
        self.role = role
        self.row = row
        self.lines: dict[Hashable, Line] = {}
        self.vain_tries = 0, 0
        """A round, and how many of its lines have found no victims in it."""


class Line:
    __slots__ = ("_arrivals", "key", "lane", "row", "waiters")

    def __init__(self, key: Hashable, lane: Lane, row: int) -> None:
        self.key = key
        self.lane = lane
        self.row = row
        self.waiters: dict[int, Waiter] = {}
        """By arrival."""
        self._arrivals: list[int] = []

    @property
    def head(self) -> Waiter:
        return self.waiters[self._arrivals[0]]

    def add(self, waiter: Waiter) -> bool:
        """Whether it became the head."""
        self.waiters[waiter.head.arrival] = waiter
        heappush(self._arrivals, waiter.head.arrival)
        return self._arrivals[0] == waiter.head.arrival

    def remove(self, waiter: Waiter) -> bool:
        """Whether it was the head."""
        arrivals, waiters = self._arrivals, self.waiters
        was_head = arrivals[0] == waiter.head.arrival
        del waiters[waiter.head.arrival]
        if len(arrivals) > 2 * len(waiters) + 16:
            arrivals[:] = sorted(waiters)
        while arrivals and arrivals[0] not in waiters:
            heappop(arrivals)
        return was_head


class Lines:
    """Good until the mirror's next `reset`."""

    def __init__(self, mirror: Mirror, order: FairOrder) -> None:
        self._mirror = mirror
        self._sheet = mirror.lines
        self._order = order
        self._lanes: dict[Hashable, Lane] = {}
        self._lanes_of: dict[Role, list[Lane]] = {}
        self._free_rows: list[int] = []
        self._made = 0
        self.line_of: dict[Waiter, Line] = {}
        self.by_row: dict[int, Line] = {}
        self.soft_lanes = 0
        """How many have claims that may be bound other than firm."""
        self.unheld_lanes = 0
        """How many have claims that hold no room."""
        self.longest_starving: tuple[int, Line] | None = None
        """A shape epoch, and the line that is first for a plan until it or an older one changes."""
        order.clear()
        order.link = mirror.parties.link

    def add(self, waiter: Waiter, is_unique: bool) -> bool:
        """Whether it heads its line. One that `is_unique` shares no line."""
        needs, head, mirror = waiter.needs, waiter.head, self._mirror
        cells = mirror.lane_cells(needs, head)
        # Whether a claim is inside a guarantee depends on which resources it names.
        lane_key = cells, tuple(needs.total.amounts), head if head.plan else None
        lane = self._lanes.get(lane_key) or self._add_lane(lane_key, cells, needs.role)
        key = head if is_unique else needs
        line = lane.lines.get(key)
        if line is not None:
            self.line_of[waiter] = line
            return line.add(waiter) and self._follow_head(line)
        line = self.line_of[waiter] = lane.lines[key] = Line(key, lane, self._new_row())
        line.add(waiter)
        self.by_row[line.row] = line
        self._made += 1
        values = [self._made * _GOLDEN_RATIO % 1, head.arrival, waiter.since, *cells]
        self._sheet.write(line.row, 0, [0] * at.HEAP + values + mirror.line_cells(needs))
        self._sheet.cells[lane.row, at.STAMP] = 0
        treap.insert(self._sheet.array, lane.row, line.row)
        self._note_change(line)
        return True

    def remove(self, waiter: Waiter) -> Waiter | None:
        """Returns the waiter that heads the line in its place, if one does."""
        line = self.line_of.pop(waiter)
        if not line.remove(waiter):
            return None
        if line.waiters:
            self._follow_head(line)
            return line.head
        treap.remove(self._sheet.array, line.row)
        del line.lane.lines[line.key], self.by_row[line.row]
        self._free_rows.append(line.row)
        self._note_change(line)
        if not line.lane.lines:
            self._remove_lane(line.lane)
        return None

    def stamp(self, line: Line) -> None:
        """It is not tried again until a node that has its amounts free has changed."""
        self._sheet.cells[line.row, at.STAMP] = self._mirror.pool[at.CLOCK]
        treap.update(self._sheet.array, line.row)

    def top_priority(self, role: Role) -> float:
        cells = self._sheet.cells
        roots = (int(cells[lane.row, at.ROOT]) for lane in self._lanes_of.get(role, ()))
        firsts = (int(cells[root, at.BEST + at.FIRST]) for root in roots)
        return max((cells[line, at.PRIORITY] for line in firsts), default=-at.INF)

    def _follow_head(self, line: Line) -> bool:
        self._sheet.write(line.row, at.ARRIVAL, [line.head.head.arrival, line.head.since])
        treap.update(self._sheet.array, line.row)
        self._note_change(line)
        return True

    def _note_change(self, line: Line) -> None:
        self._mirror.new_epoch()
        if self.longest_starving is not None:
            cells, oldest = self._sheet.cells, self.longest_starving[1].row
            age = cells[line.row, at.SINCE], cells[line.row, at.ARRIVAL]
            if line.row == oldest or age < (cells[oldest, at.SINCE], cells[oldest, at.ARRIVAL]):
                self.longest_starving = None

    def _new_row(self) -> int:
        return self._free_rows.pop() if self._free_rows else self._sheet.add()

    def _add_lane(self, key: Hashable, cells: tuple[int, ...], role: Role) -> Lane:
        lane = self._lanes[key] = Lane(key, cells, role, self._new_row())
        if role not in self._lanes_of:
            self._order.add(role)
        others = self._lanes_of.setdefault(role, [])
        self._sheet.write(lane.row, 0, [*[0] * at.LINE_WRITTEN, *cells])
        self._sheet.cells[lane.row, at.NEXT_LANE] = others[-1].row if others else 0
        self._mirror.parties.sheet.cells[cells[0], at.FIRST_LANE] = lane.row
        others.append(lane)
        self.soft_lanes += not cells[-1] & at.FIRM
        self.unheld_lanes += not cells[-1] & at.HOLDING
        return lane

    def _remove_lane(self, lane: Lane) -> None:
        lanes = self._lanes_of[lane.role]
        place = lanes.index(lane)
        following = lanes[place - 1].row if place else 0
        if lane is lanes[-1]:
            self._mirror.parties.sheet.cells[lane.cells[0], at.FIRST_LANE] = following
        else:
            self._sheet.cells[lanes[place + 1].row, at.NEXT_LANE] = following
        del lanes[place], self._lanes[lane.key]
        self._free_rows.append(lane.row)
        self.soft_lanes -= not lane.cells[-1] & at.FIRM
        self.unheld_lanes -= not lane.cells[-1] & at.HOLDING
        if not lanes:
            del self._lanes_of[lane.role]
            self._order.remove(lane.role)
