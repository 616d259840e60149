"""The rows of roles: what each holds, what quota leaves it, and the fair order."""

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fairness.shares import Entry, Shares, held
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.tables.sheet import Columns, Sheet
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import INF

NO_PLAN = (0, 0, 0, 0)
_NO_QUOTA = (INF, INF, INF, INF, 0, 0, 0, -1, 0, 0, 0)
_NONE: Amounts = {}


class PartyRows:
    def __init__(
        self, ledger: Ledger, shares: Shares, quota: Quota, calendar: Calendar, columns: Columns
    ) -> None:
        self._ledger = ledger
        self._shares = shares
        self._guarantees = quota.guarantees
        self._calendar = calendar
        self._columns = columns
        self.sheet = Sheet(at.PARTY_HEAD + at.PARTY_STRIDE * columns.width)
        self.rows: dict[Role, int] = {}
        self.stale: dict[Role, None] = {}
        self.gained: list[int] = []
        """The rows whose guarantee covers more than it did."""
        self.sheet.add(2)
        self.write_pool()

    def row(self, role: Role) -> int:
        """Of the role with its children; its own claims have the next."""
        row = self.rows.get(role)
        if row is None:
            parent = self.row(role.parent) if role.parent else 0
            row = self.rows[role] = self.sheet.add(2)
            self._write(row, [parent, role.weight, 0, 0, *NO_PLAN], _NONE)
            self._write(row + 1, [row, UNIT, 0, 0, *NO_PLAN], _NONE)
            self.stale.update(dict.fromkeys(role.path))
        return row

    def link(self, parent: Role | None, before: Entry | None, after: Entry | None) -> None:
        following = self.rows[after[3]] + after[2] if after else 0
        if before is None:
            self.sheet.cells[self.rows[parent] if parent else 0, at.FIRST_CHILD] = following
        else:
            self.sheet.cells[self.rows[before[3]] + before[2], at.NEXT] = following

    def plan_cells(self, owner: ClaimState) -> tuple[float, ...]:
        start = owner.plan.start if owner.plan else None
        party = self.row(self._ledger.roles[owner.spec.role]) + 1
        return -1 if start is None else start, party, owner.spec.priority, owner.arrival

    def write_stale(self) -> None:
        while self.stale:
            role, _ = self.stale.popitem()
            if (row := self.rows.get(role)) is not None:
                self._write_role(row, role)

    def write_pool(self) -> None:
        """The pool is a role whose only limit is on firm use."""
        values: list[float] = [-1, UNIT, 0, 0, *NO_PLAN]
        has_guarantees, guarantees = bool(self._ledger.tree.guaranteed), self._guarantees
        for name in self._columns.physical:
            owed = guarantees.owed_anywhere.get(name, 0) if has_guarantees else 0
            slack = guarantees.supply.total(name) - owed if owed else 0
            values += (0, INF, INF, INF, INF, 0, owed, slack, -1, 0, 0, 0)
        self.sheet.write(
            0, at.PARTY_WRITTEN, values + [0, *_NO_QUOTA] * len(self._columns.scavenged)
        )

    def _write_role(self, row: int, role: Role) -> None:
        amounts, tree = held((role, False)), self._ledger.tree
        is_guarded = bool(tree.guaranteed) and any(level.guarantee for level in role.path)
        parent = self.rows[role.parent] if role.parent else 0
        head: list[float] = [parent, role.weight, self._floor(amounts), is_guarded]
        if role.limit or role.guarantee:
            self._write_with_quota(row, role, head, amounts)
        else:
            self._write(row, [*head, *NO_PLAN], amounts)
        if role.children:
            own = held((role, True)) if role.users else _NONE
            self._write(row + 1, [row, UNIT, self._floor(own), 0, *NO_PLAN], own)

    def _write(self, row: int, values: list[float], amounts: Amounts) -> None:
        for amount in self._columns.vector(amounts, _NONE):
            values += (amount, *_NO_QUOTA)
        self.sheet.write(row, at.PARTY_WRITTEN, values)

    def _write_with_quota(
        self, row: int, role: Role, values: list[float], amounts: Amounts
    ) -> None:
        guarantees, calendar, cells = self._guarantees, self._calendar, self.sheet.cells
        owners = calendar.plans_under(role) if role.limit and self._ledger.planned else ()
        beside = _NONE
        if owners and (plan := owners[0].plan):
            beside = calendar.beside_limit(role, plan)
        values += self.plan_cells(owners[0]) if owners else NO_PLAN
        is_live = bool(self._ledger.tree.guaranteed)
        spare = guarantees.spare.get(role, _NONE) if is_live else _NONE
        below = guarantees.below.get(role, _NONE) if is_live else _NONE
        for column, name in enumerate(self._columns.physical):
            if name in spare and spare[name] > cells[row, at.SPARE + column * at.PARTY_STRIDE]:
                self.gained.append(row)
            limit, holds = role.limit.get(name, INF), amounts.get(name, 0)
            owed = below.get(name, 0)
            slack = limit - guarantees.firm_use(role, name) - owed if owed else 0
            values += (
                holds, limit, limit - role.used.get(name, 0), limit - holds, beside.get(name, INF),
                spare.get(name, 0), owed, slack, role.guarantee.get(name, -1), 0, 0, 0,
            )  # fmt: skip
        values += [0, *_NO_QUOTA] * len(self._columns.scavenged)
        self.sheet.write(row, at.PARTY_WRITTEN, values)

    def _floor(self, amounts: Amounts) -> float:
        if self._columns.is_complete:
            return 0
        totals, tracked = self._shares.totals, self._columns.physical
        others = (name for name in amounts if name not in tracked and name in totals)
        return max((amounts[name] / totals[name] for name in others), default=0)
