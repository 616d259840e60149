"""Keeps all the tables up with the ledger, and puts a claim's needs into a row."""

import numpy as np

from tallyard import compiling
from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fairness.shares import Shares
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.domains import Domains
from tallyard.allocation.fit.needs import Needs
from tallyard.allocation.fit.structured.counts import DeviceCounts
from tallyard.allocation.fit.tables.classes import Classes, owners_of_nodes
from tallyard.allocation.fit.tables.nodes import NodeRows
from tallyard.allocation.fit.tables.parties import PartyRows
from tallyard.allocation.fit.tables.sheet import Columns, Sheet
from tallyard.compiling import Flags
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.resources import Amounts
from tallyard.model.values import MAX_GANG_SIZE
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import INF, Tables
from tallyard.placement.index import NodeIndex

_TREAP_DEPTH = 512
_NONE: Amounts = {}


class Mirror:
    """It has no tables until `reset`, so a pool in which nothing waits pays nothing for it."""

    def __init__(
        self,
        ledger: Ledger,
        shares: Shares,
        quota: Quota,
        index: NodeIndex,
        domains: Domains,
        calendar: Calendar,
        counts: DeviceCounts,
    ) -> None:
        self._ledger = ledger
        self._shares = shares
        self._quota = quota
        self._index = index
        self._domains = domains
        self._calendar = calendar
        self._counts = counts
        self._changed_slots = ledger.changes.rows.follow()
        self._changed_roles = ledger.changes.roles.follow()
        self._settings: object = None
        self._checked = 0, 0
        self._capacity = self.shape_epoch = 0
        self._listed: set[str] = set()

    def is_outdated(self) -> bool:
        """Whether it needs a `reset`, after which every line must be filed again."""
        ledger = self._ledger
        if self._settings is not ledger.settings:
            return True
        if self._checked != (ledger.shape_version, ledger.inventory.catalog):
            self._checked = ledger.shape_version, ledger.inventory.catalog
            if (
                len(ledger.slots) > self._capacity
                or self.columns != Columns.of(ledger)
                or self._listed != ledger.listed_devices.keys()
                or self.classes.owners != owners_of_nodes(ledger)
            ):
                self._settings = None
                return True
        if self._round == ledger.round_seq:
            return False
        rows = len(self.parties.rows) + len(self.nodes.gangs) + len(self.classes.rows)
        return rows > 2 * (len(ledger.roles) + len(ledger.gangs)) + len(ledger.waiting) * 2 + 1024

    def reset(self) -> None:
        ledger, calendar = self._ledger, self._calendar
        if not self._capacity:
            compiling.compile_all()
        self._settings, self._listed = ledger.settings, set(ledger.listed_devices)
        self._checked = ledger.shape_version, ledger.inventory.catalog
        self._capacity = capacity = max(16, 1 << len(ledger.slots).bit_length())
        self.columns = columns = Columns.of(ledger)
        self.parties = PartyRows(ledger, self._shares, self._quota, calendar, columns)
        self.nodes = NodeRows(ledger, calendar, self._counts, self.parties, columns, capacity)
        self.classes = Classes(ledger, self._index, self._domains, self._counts, capacity)
        self.lines = Sheet(at.LINE_HEAD + at.LINE_STRIDE * columns.width)
        self.lines.add()
        self._tables = Tables(
            pool=np.zeros(at.POOL_SIZE),
            columns=np.zeros((columns.width, at.COLUMN_SIZE)),
            nodes=self.nodes.sheet.array,
            parties=np.zeros((0, 0)),
            running=np.zeros((0, 0)),
            lines=np.zeros((0, 0)),
            picks=np.zeros((0, 0)),
            headroom=np.zeros((0, 0)),
            classes=self.classes.flags,
            domains=self.classes.by_label,
            words=np.zeros(capacity, np.int64),
        )
        self.pool = self._tables.pool.data
        self._log = self._tables.words.data
        self._clock = 0
        self._round = -1
        self._shape: tuple[int, int, int] | None = None
        self._quota_version: tuple[int, int] | None = None
        self._totals: Amounts | None = None
        self._specs: list[object] = []
        self._changed_slots.is_lost = True
        self.pool[at.LOG_SIZE], self.pool[at.EPOCH] = capacity, 1
        self.pool[at.SHORTEST_FIRST] = ledger.settings.backfill == "shortest"
        self.pool[at.BY_ROLE] = ledger.settings.fairness_half_life_ms > 0

    def tables(self) -> Tables:
        """Up to date."""
        ledger, pool = self._ledger, self.pool
        changes, slots, roles = ledger.changes, self._changed_slots, self._changed_roles
        if changes.rows:
            changes.rows.flush()
        self._shares.sync()
        if self._round != ledger.round_seq:
            self._follow_round()
        if self._shape != (ledger.shape_version, ledger.tree.version, ledger.inventory.catalog):
            self._follow_shape()
        if slots or roles or slots.is_lost or roles.is_lost or self.parties.stale:
            self._follow_changes()
        if ledger.tree.guaranteed or self._quota_version is not None:
            self._follow_guarantees()
        t = self._tables
        if (
            t.lines is not self.lines.array
            or t.running is not self.nodes.running.array
            or t.parties is not self.parties.sheet.array
            or t.classes is not self.classes.flags
            or t.domains is not self.classes.by_label
            or len(t.picks) < self.nodes.most_claims
        ):
            self._follow_growth()
        pool[at.PARTIES] = self.parties.sheet.used
        return self._tables

    def new_epoch(self) -> None:
        """Lines that were tried in vain are worth another try."""
        self.pool[at.EPOCH] += 1

    def ask(self, needs: Needs, head: ClaimState) -> Tables:
        """Puts a direct question in line 0."""
        self.lines.write(0, at.STAMP, [0] * (at.ARRIVAL - at.STAMP) + [head.arrival, 0])
        self.lines.write(
            0, at.LINE_WRITTEN, [*self.lane_cells(needs, head), *self.line_cells(needs)]
        )
        return self.tables()

    def admitted(self, needs: Needs) -> Flags:
        return self._index.admitted(needs.shape.demand.constraints)

    def answer(self, count: int) -> list[int]:
        start = int(self.pool[at.OUT_AT])
        found: list[int] = self._tables.words[start : start + count].tolist()
        return found

    def lane_cells(self, needs: Needs, head: ClaimState) -> tuple[int, ...]:
        ledger, classes, shape, tiers = self._ledger, self.classes, needs.shape, needs.tiers
        by_default = ledger.settings.revocable_by_default
        flags = at.HOLDING * (head.hold is not None) | at.PLANNED * (head.plan is not None)
        flags |= at.APART * needs.apart
        if tiers[0] in (None, "firm"):
            flags |= at.MAY_BE_FIRM
            if tiers == ("firm",) or not by_default:
                flags |= at.FIRM | at.NEEDS_COVER * by_default
            if classes.owners and any(r.name in classes.owners for r in needs.role.path):
                flags |= at.HAS_RESERVATION
        if not shape.is_exact or any(not other.is_exact for other, _ in needs.others):
            flags |= at.UNSURE
        if not needs.may_revoke:
            flags |= at.PEACEFUL
        if self.columns.is_complete and not needs.total.amounts.keys() <= {*self.columns.physical}:
            flags |= at.NOWHERE
        constraints = shape.demand.constraints
        return (
            self.parties.row(needs.role) + 1,
            classes.row(shape, needs.role),
            classes.group(constraints.tolerations),
            classes.domain(needs.same),
            needs.members,
            flags,
        )

    def line_cells(self, needs: Needs) -> list[float]:
        expected = INF if needs.expected_ms is None else needs.expected_ms
        hard = 0 if needs.limit_ms is None else needs.limit_ms + self._ledger.settings.grace_ms
        values = [needs.priority, expected, expected, hard, hard]
        each = self.columns.vector(needs.shape.least.amounts, needs.shape.demand.scavenged.amounts)
        for need, total in zip(each, self.columns.vector(needs.total.amounts, _NONE), strict=True):
            values += (need, need, total, total)
        return values

    def _follow_round(self) -> None:
        ledger, pool = self._ledger, self.pool
        self._round, settings = ledger.round_seq, ledger.settings
        if (pool[at.NOW], pool[at.ROUND_BEGAN]) != (ledger.time, ledger.round_began):
            pool[at.IS_PREPARED] = 0
        self.new_epoch()
        if self.nodes.has_new_gang:
            self.nodes.has_new_gang = False
            self._note_writes()
        pool[at.NOW], pool[at.ROUND_BEGAN] = ledger.time, ledger.round_began
        pool[at.STARVING_SINCE] = ledger.time - settings.starvation_ms
        pool[at.MATURE_SINCE] = ledger.time - settings.min_run_ms

    def _follow_shape(self) -> None:
        ledger, pool, tree = self._ledger, self.pool, self._ledger.tree
        is_policy = self._shape is None or self._shape[1] != tree.version
        self._shape = ledger.shape_version, tree.version, ledger.inventory.catalog
        self.shape_epoch += 1
        pool[at.SHAPE_EPOCH], pool[at.SLOTS] = self.shape_epoch, len(ledger.slots)
        pool[at.HAS_QUOTA] = bool(tree.guaranteed or tree.limited or ledger.reserved_roles)
        self._note_writes()
        specs: list[object] = [node and (node.spec, node.upcoming) for node in ledger.slots]
        specs.append(ledger.inventory.catalog)
        if specs != self._specs:
            self._specs = specs
            self.classes.follow_nodes()
        if is_policy:  # a role may have gained a guarantee, and with it the right to pass plans
            self._clock += 1
            pool[at.CLOCK] = pool[at.WOKEN] = self._clock
        if is_policy or tree.confining or not self.columns.is_complete:
            self.parties.stale.update(dict.fromkeys(self.parties.rows))
        if self._totals is not self._shares.totals:
            totals = self._totals = self._shares.totals
            scales = [1 / totals[name] if name in totals else 0 for name in self.columns.physical]
            self._tables.columns[: len(scales), at.SCALE] = scales

    def _follow_changes(self) -> None:
        ledger, slots, roles = self._ledger, self._changed_slots, self._changed_roles
        if slots.is_lost:
            slots.update(dict.fromkeys(range(len(ledger.slots))))
        for slot in slots:
            self._clock += 1
            self._log[self._clock & self._capacity - 1] = slot
            self.nodes.write(slot, ledger.slots[slot], self._clock)
            self.classes.forgive(slot)
        stale = self.parties.stale
        if roles.is_lost:
            stale.update(dict.fromkeys(self.parties.rows))
        for role in roles:
            for level in role.path:
                stale[level] = None
        slots.clear()
        roles.clear()
        slots.is_lost = roles.is_lost = False
        if ledger.tree.guaranteed:
            self._quota.guarantees.sync()
        self.parties.write_stale()
        while self.parties.gained:
            self._clock += 1
            self.parties.sheet.cells[self.parties.gained.pop(), at.PARTY_WOKEN] = self._clock
        self.pool[at.CLOCK] = self._clock
        self._note_writes()

    def _note_writes(self) -> None:
        self.pool[at.IS_PREPARED] = 0
        self.pool[at.WRITES] += 1
        self.pool[at.EPOCH] += 1

    def _follow_guarantees(self) -> None:
        quota, groups = self._quota, self.classes.groups
        kinds = quota.kinds()
        version = (quota.guarantees.version, len(groups)) if self._ledger.tree.guaranteed else None
        if version == self._quota_version:
            return
        self._quota_version, supply = version, quota.guarantees.supply
        self.parties.write_pool()
        self.pool[at.KINDS] = len(supply.kinds) if kinds else 0
        self._note_writes()
        if kinds:
            self._tables.nodes[: len(supply.kind_of), at.KIND] = supply.kind_of
            headroom = np.full((len(groups), len(supply.kinds), self.columns.width), INF)
            owed = {name for amounts in quota.guarantees.owed.values() for name in amounts}
            for column, name in enumerate(self.columns.physical):
                for tolerations, group in groups.items() if name in owed else ():
                    headroom[group, :, column] = quota.headroom(name, tolerations, {}, {})
            self._tables = self._tables._replace(headroom=headroom.reshape(-1, self.columns.width))

    def _follow_growth(self) -> None:
        rows, pool = len(self.nodes.running.array), self.pool
        pool[at.SHORTLISTS_AT] = self._capacity
        pool[at.ORDER_AT] = order = self._capacity * (1 + 2 * at.ENTRY_SIZE)
        pool[at.STACK_AT] = stack = order + 2 * rows
        pool[at.OUT_AT] = out = stack + _TREAP_DEPTH
        words = np.resize(self._tables.words, out + rows + MAX_GANG_SIZE + 1)
        self._log = words.data
        self._tables = self._tables._replace(
            parties=self.parties.sheet.array,
            running=self.nodes.running.array,
            lines=self.lines.array,
            picks=np.zeros(
                (self.nodes.most_claims, at.PICK_HEAD + at.PICK_STRIDE * self.columns.width)
            ),
            classes=self.classes.flags,
            domains=self.classes.by_label,
            words=words,
        )
