"""The rows of nodes, and of the claims that run on them."""

from operator import attrgetter

from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.reservations import unused_reservations
from tallyard.allocation.fit.structured.counts import DeviceCounts
from tallyard.allocation.fit.tables.parties import NO_PLAN, PartyRows
from tallyard.allocation.fit.tables.sheet import Columns, Sheet, packer
from tallyard.ledger.accounts import charged
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.ledger.run_times import last_end
from tallyard.ledger.windows import start_of
from tallyard.model.commands import Grant
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts, add_amounts
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import INF

_CLOSED = (-1, -1, -INF, -INF, -1, -1, -1, -1, -1, 0, 0, 0, 0)
_NONE: Amounts = {}
_BY_ARRIVAL = attrgetter("arrival")

Share = tuple[str, int]
"""The resource and the number of a device of which a claim has a part."""


class NodeRows:
    def __init__(
        self,
        ledger: Ledger,
        calendar: Calendar,
        counts: DeviceCounts,
        parties: PartyRows,
        columns: Columns,
        capacity: int,
    ) -> None:
        self._ledger = ledger
        self._calendar = calendar
        self._counts = counts
        self._parties = parties
        self._columns = columns
        self.sheet = Sheet(at.NODE_HEAD + at.NODE_STRIDE * columns.width, capacity)
        self.running = Sheet(at.AMOUNT + columns.width)
        self.running.add()
        self.gangs: dict[str, int] = {}
        self.most_claims = 1
        self.has_new_gang = False
        """Whether a gang has begun prebind, and so can be a victim only in a later round."""
        self._runs = [(0, 0)] * capacity
        """By slot, the first of its rows and how many it has room for."""
        self._packed: list[dict[ClaimState, tuple[object, bytes]]] = [{} for _ in range(capacity)]
        self._shares: list[dict[ClaimState, list[Share]]] = [{} for _ in range(capacity)]

    def claim_in(self, row: int) -> ClaimState:
        slot = int(self.running.cells[row, at.RUN_SLOT])
        return list(self._packed[slot])[row - self._runs[slot][0]]

    def write(self, slot: int, node: Node | None, clock: int) -> None:
        count = self._write_claims(slot, node)
        values: list[float] = [clock, self._runs[slot][0], count]
        if node is None or node.drained:
            values += (INF, INF, *NO_PLAN, *_CLOSED * self._columns.width)
        else:
            values += _closings(node) if node.upcoming else (INF, INF)
            values += self._parties.plan_cells(node.planned_for) if node.planned_for else NO_PLAN
            self._add_amounts(values, node)
        self.sheet.write(slot, at.NODE_WRITTEN, values)

    def _add_amounts(self, values: list[float], node: Node) -> None:
        room, later = node.room, node.future_view()
        free, fits, future, empty = room.free, _most_for_one(room), _healthy(later), node.usable
        for_one = fits if later is room else _most_for_one(later)
        if self._shares[node.slot] and not self._link_sharers(node, later):
            for_one = future
        if self._ledger.inventory.totals:
            now, soon, ever = self._counts.on(node)
            free, fits = _sum(free, now), _sum(fits, now)
            future, empty = _sum(future, soon), _sum(empty, ever)
        beside = self._calendar.beside(node) if node.planned_for else _NONE
        reserved = _reservations(node, room, later) if node.spec.reservations else None
        for name in self._columns.physical:
            now_, then, most = fits.get(name, 0), future.get(name, 0), empty.get(name, 0)
            now_, total = (now_, free[name]) if now_ > 0 else (0, 0)
            allowed = -1 if beside is None else beside.get(name, INF)
            parts = max(then - max(for_one.get(name, then), 0), 0) if name in room.banks else 0
            if reserved is None:
                values += (now_, now_, then, then, most, most, total, 0, allowed, parts, 0, 0, 0)
            else:
                unused, unused_later, whole, left = (each.get(name, 0) for each in reserved)
                values += (
                    now_, max(min(now_, total - unused), 0), then, then - unused_later,
                    most, max(min(most, node.spec.resources.amounts.get(name, most) - whole), 0),
                    total, left if whole else INF, allowed, 0, 0, 0, 0,
                )  # fmt: skip
        for name in self._columns.scavenged:
            now_, then = max(room.scavengeable.get(name, 0), 0), later.scavengeable.get(name, 0)
            most = node.supply.amounts.get(name, 0)
            values += (now_, now_, then, then, most, most, now_, INF, INF, 0, 0, 0, 0)

    def _link_sharers(self, node: Node, later: Room) -> bool:
        """False if the kernels must go by amounts alone."""
        shares, cells = self._shares[node.slot], self.running.cells
        if node.spec.reservations or any(len(each) > 1 for each in shares.values()):
            return False
        rings: dict[Share, list[int]] = {}
        for row, claim in enumerate(self._packed[node.slot], self._runs[node.slot][0]):
            if claim in shares and not claim.leaving:
                rings.setdefault(shares[claim][0], []).append(row)
        for (name, device), rows in rings.items():
            bank = later.banks.get(name)
            if bank is not None and name in self._columns.physical:
                free = UNIT - bank.load[device] if bank.healthy >> device & 1 else -INF
                column = self._columns.physical.index(name)
                for place, row in enumerate(rows):
                    cells[row, at.NEXT_SHARER] = rows[place - 1]
                    cells[row, at.SHARED_COLUMN], cells[row, at.SHARED_FREE] = column, free
        return True

    def _write_claims(self, slot: int, node: Node | None) -> int:
        before = self._packed[slot]
        after = self._packed[slot] = {}
        shares = self._shares[slot]
        for claim in sorted(node.claims.values(), key=_BY_ARRIVAL) if node else ():
            state = claim.grant, claim.revoked, claim.stuck, claim.limit_ms
            known = before.get(claim)
            if known is None or known[0] != state:
                known = state, self._pack(slot, claim)
                if found := _shares_of(claim.placed):
                    shares[claim] = found
            after[claim] = known
        for claim in shares.keys() - after.keys() if shares else ():
            del shares[claim]
        first, space = self._runs[slot]
        if len(after) > space:
            first, space = self._runs[slot] = self.running.add(2 * len(after)), 2 * len(after)
            self.most_claims = max(self.most_claims, space)
        rows = b"".join([packed for _, packed in after.values()])
        start = 8 * first * self.running.width
        self.running.bytes[start : start + len(rows)] = rows
        return len(after)

    def _pack(self, slot: int, claim: ClaimState) -> bytes:
        ledger, grant, spec = self._ledger, claim.placed, claim.spec
        gang, least_members = 0, INF
        if spec.gang is not None and not claim.revoked:
            gang = self.gangs.get(spec.gang.name) or self.running.add()
            self.gangs[spec.gang.name] = gang
            least_members = INF if spec.gang.max is None else spec.gang.size
        state = at.LEAVING if claim.leaving else at.STAYING
        if claim.revocable:
            state = at.PREPARING if claim.in_prebind else at.LENT
        self.has_new_gang |= state == at.PREPARING and gang != 0
        end = last_end(claim, ledger.settings.grace_ms)
        return packer(self.running.width).pack(
            *(0,) * at.RUN_WRITTEN,
            slot,
            self._parties.row(ledger.roles[spec.role]) + 1,
            gang,
            least_members,
            state,
            spec.priority,
            grant.seq,
            grant.time,
            INF if claim.guess_ms is None or claim.revoked else claim.guess_ms,
            INF if end is None else end,
            *self._columns.vector(charged(ledger, grant).amounts, grant.scavenged.amounts),
        )


def _shares_of(grant: Grant) -> list[Share]:
    amounts, devices = grant.resources.amounts, grant.devices or {}
    return [(name, each[0]) for name, each in devices.items() if each and amounts[name] < UNIT]


def _most_for_one(room: Room) -> Amounts:
    """Of devices, the whole ones or else the largest share of one."""
    most = room.free.copy() if room.banks else room.free
    for name, bank in room.banks.items():
        amount = bank.whole.bit_count() * UNIT
        if not amount and most.get(name, 0) > 0:
            loads = (load for device, load in enumerate(bank.load) if bank.healthy >> device & 1)
            amount = UNIT - min(loads, default=UNIT)
        most[name] = min(most.get(name, 0), amount)
    return most


def _healthy(room: Room) -> Amounts:
    """What is free, less the free parts of devices that have failed."""
    free = room.free
    for name, bank in room.banks.items():
        if bank.healthy.bit_count() < bank.count:
            failed = (
                load for device, load in enumerate(bank.load) if not bank.healthy >> device & 1
            )
            free = free | {name: free[name] - sum(max(UNIT - load, 0) for load in failed)}
    return free


def _reservations(node: Node, room: Room, later: Room) -> list[Amounts]:
    """What is unused of them now and later, their size, and what is beyond firm use."""
    sums: list[Amounts] = [{}, {}, {}, {}]
    for total, each in zip(sums, (room, later), strict=False):
        for part in unused_reservations(node, each).values():
            add_amounts(total, part.items)
    for owner, part in node.spec.reservations.items():
        add_amounts(sums[2], part.items)
        left = dict(part.amounts)
        for claim in node.claims.values():
            if (grant := claim.placed).reserved_for == owner and grant.tier == "firm":
                add_amounts(left, () if claim.revoked else grant.reserved.items, -1)
        sums[3] |= {name: max(amount, sums[3].get(name, 0)) for name, amount in left.items()}
    if len(node.spec.reservations) > 1:  # each may leave out resources that another names
        sums[3] = node.spec.resources.amounts
    return sums


def _closings(node: Node) -> tuple[float, float]:
    maintenance = (start_of(window) for window in node.upcoming if window.role is None)
    return next(maintenance, INF), start_of(node.upcoming[0])


def _sum(first: Amounts, second: Amounts) -> Amounts:
    return first | {name: first.get(name, 0) + amount for name, amount in second.items()}
