"""The one queue of waiting claims.

It is asked for the first waiter, in the fair order, that could be bound, could revoke, or should
have a plan. Kernels answer by tests that every such waiter passes, so the answer depends on the
ledger alone. What is remembered of failed tries only saves making them again.
"""

from collections.abc import Hashable, Iterator

from tallyard.allocation.fairness.shares import Shares
from tallyard.allocation.fit.needs import NeedsReader
from tallyard.allocation.fit.request import NO_ROOM, Blocked
from tallyard.allocation.fit.structured import Unsolvable
from tallyard.allocation.fit.tables.mirror import Mirror
from tallyard.allocation.queue.lines import Lines
from tallyard.allocation.queue.waiters import Waiter, is_ready, waiters_of
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.ledger.timers import Timers
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.plans import could_start
from tallyard.placement.backlog.selection import first_line

MOST_VAIN_TRIES = 4


class Queue:
    _lines: Lines

    def __init__(self, ledger: Ledger, shares: Shares, mirror: Mirror, needs: NeedsReader) -> None:
        self._ledger = ledger
        self._shares = shares
        self._mirror = mirror
        self._needs = needs
        self._order = shares.new_order()
        self._fresh_order = shares.new_order()
        self._is_loaded = False
        self._catalog = ledger.inventory.catalog
        self.waiters: dict[ClaimState, Waiter] = {}
        """By their first member."""
        self._fresh: dict[Waiter, None] = {}
        self._filed: dict[Waiter, None] = {}
        self._of_gang: dict[str, list[Waiter]] = {}
        self._of_device_claim: dict[str, dict[Waiter, None]] = {}
        self._starvation = Timers()

    def sync(self) -> None:
        """Follows the claims that began or ceased to wait."""
        ledger = self._ledger
        inventory, changed = ledger.inventory, ledger.changes.queue
        if inventory.version:
            self._follow_devices()
        if not self._is_loaded:
            self._is_loaded = True
            self._follow([*changed, *ledger.waiting.values()])
        elif changed:
            self._follow(list(changed))
        changed.clear()

    def waiter_with(self, claim: ClaimState) -> Waiter | None:
        gang = claim.spec.gang
        together = self._of_gang.get(gang.name, []) if gang else []
        is_unit = len(together) == 1 and len(together[0].members) > 1
        return together[0] if is_unit else self.waiters.get(claim)

    def likeness(self, claim: ClaimState) -> Hashable:
        """Equal for waiting claims that wait for the same reason."""
        spec = claim.spec.gang
        if spec is not None:
            return claim if self._ledger.gangs[spec.name].running >= spec.size else spec.name
        waiter = self.waiters.get(claim)
        return self._lines.line_of[waiter] if waiter in self._filed and waiter else claim

    def newcomers(self) -> Iterator[Waiter]:
        """While nothing else waits, new waiters are tried in the fair order without being filed.
        The caller must stop at the first that it does not bind."""
        ledger, fresh = self._ledger, self._fresh
        if self._filed or ledger.planned or ledger.holding or not fresh:
            return
        if min([waiter.since for waiter in fresh]) <= ledger.time - ledger.settings.starvation_ms:
            return
        if len(fresh) == 1:
            yield next(iter(fresh))
            return
        tiers = (ledger.settings.sure_tier(waiter.head.spec.tier) for waiter in fresh)
        has_owners = ledger.tree.guaranteed or ledger.reserved_roles
        if has_owners and any(tier != "firm" for tier in tiers):
            return  # owners go before borrowers
        if any(
            gangs[0].head.spec.gang and gangs[0].head.spec.gang.max
            for gangs in self._of_gang.values()
        ):
            return  # binding an elastic gang makes new waiters
        order, by_role = self._fresh_order, dict[Role, list[Waiter]]()
        order.clear()
        for waiter in sorted(fresh, key=lambda w: (w.head.spec.priority, -w.head.arrival)):
            by_role.setdefault(ledger.roles[waiter.head.spec.role], []).append(waiter)
        for role in by_role:
            order.add(role)
        while order.members:
            self._shares.sync()
            waiters = by_role[role := order.first()]
            yield waiters.pop()
            if not waiters:
                order.remove(role)

    def first(self, goal: int, role: Role | None = None, above: float = -at.INF) -> Waiter | None:
        """It can be confined to one role's claims with a priority `above` some other."""
        if not self.file() or (goal >= at.REVOKE and not self._lines.unheld_lanes):
            return None
        mirror, lines = self._mirror, self._lines
        only = 0 if role is None else mirror.parties.row(role) + 1
        tables = mirror.tables()
        is_by_age, known = goal == at.PLAN and not mirror.pool[at.BY_ROLE], lines.longest_starving
        if is_by_age and known is not None and known[0] == mirror.shape_epoch:
            return known[1].head
        if self._order.stale:
            self._order.rank_stale()
        if not (row := first_line(tables, goal, only, float(above))):
            return None
        if is_by_age:
            lines.longest_starving = mirror.shape_epoch, lines.by_row[row]
        return lines.by_row[row].head

    def file(self) -> bool:
        """Puts every waiter in its line. Returns whether there are any."""
        self.sync()
        if not self._fresh and not self._filed:
            return False
        if self._mirror.is_outdated():
            self._mirror.reset()
            self._lines, self._starvation = Lines(self._mirror, self._order), Timers()
            self._fresh, self._filed = self._filed | self._fresh, {}
        while self._fresh:
            self._file(self._fresh.popitem()[0])
        return bool(self._filed)

    def failed(self, waiter: Waiter, goal: int, blocked: Blocked) -> None:
        """Puts the waiter's line to sleep on what blocked it."""
        ledger, mirror, needs = self._ledger, self._mirror, waiter.needs
        line = self._lines.line_of[waiter]
        may_change_tier = ledger.settings.revocable_by_default and ledger.reserved_roles
        if blocked.needs_node_change and not needs.others and not may_change_tier:
            self._lines.stamp(line)
            slot = int(mirror.pool[at.MATCHED])
            node, is_plain = (
                ledger.slots[slot],
                len(waiter.members) == 1 and not (needs.same or needs.apart or waiter.head.hold),
            )
            # Its amounts were free there, so any claim with its special needs would fail too.
            is_plain &= mirror.columns.is_complete and blocked is NO_ROOM
            if needs.shape.special and is_plain and node and not node.spec.reservations:
                mirror.classes.refuse(line.lane.cells[1], slot)
        else:
            self.skip(waiter, goal)
            if not needs.shape.is_exact and blocked.cause in ("limit", "guarantee"):
                mirror.lines.cells[line.lane.row, at.TRIED] = mirror.lines.cells[line.row, at.TRIED]

    def skip(self, waiter: Waiter, goal: int) -> None:
        """Its line is passed over until something changes; for a first plan, a node or a role."""
        pool, cells, row = (
            self._mirror.pool,
            self._mirror.lines.cells,
            self._lines.line_of[waiter].row,
        )
        if goal == at.PLAN:
            cells[row, at.HOPELESS] = pool[at.SHAPE_EPOCH]
            self._lines.longest_starving = None
        else:
            cells[row, at.TRIED] = pool[at.EPOCH] + at.GOAL_MARK * goal

    def found_no_victims(self, waiter: Waiter) -> None:
        """The kernel had found some by amounts. If that keeps happening in a lane, its other lines
        wait for the next round, unless they may be owners."""
        self.skip(waiter, at.REVOKE)
        line, seq = self._lines.line_of[waiter], self._ledger.round_seq
        lane, cells = line.lane, self._mirror.lines.cells
        lane.vain_tries = seq, 1 + (lane.vain_tries[1] if lane.vain_tries[0] == seq else 0)
        has_right = lane.cells[-1] & at.HAS_RESERVATION or any(r.guarantee for r in lane.role.path)
        if lane.vain_tries[1] >= MOST_VAIN_TRIES and not (
            has_right and lane.cells[-1] & at.MAY_BE_FIRM
        ):
            cells[lane.row, at.TRIED] = cells[line.row, at.TRIED]

    def retry_skipped(self) -> None:
        self._mirror.new_epoch()

    def is_filed(self, waiter: Waiter) -> bool:
        return waiter in self._filed

    def could_ever_run(self, waiter: Waiter) -> bool:
        """By amounts, were the undrained nodes empty."""
        return could_start(self._mirror.ask(waiter.needs, waiter.head))

    def has_borrowers(self) -> bool:
        """Whether some waiter might be bound other than firm."""
        return self.file() and self._lines.soft_lanes > 0

    def top_priority(self, role: Role) -> float:
        return self._lines.top_priority(role) if self.file() else -at.INF

    def next_starvation(self) -> int | None:
        if not self.file():
            return None
        self._starvation.pop_due(self._ledger.time)
        return self._starvation.first()

    def leave(self, waiter: Waiter) -> None:
        if self.waiters.get(waiter.head) is not waiter:
            return
        del self.waiters[waiter.head]
        self._fresh.pop(waiter, None)
        if waiter in self._filed:
            del self._filed[waiter]
            self._starvation.cancel((waiter.head.name,))
            if successor := self._lines.remove(waiter):
                self._watch(successor)
        for name in _device_claims(waiter) if self._of_device_claim else ():
            if (users := self._of_device_claim.get(name)) is not None:
                users.pop(waiter, None)
                if not users:
                    del self._of_device_claim[name]

    def _follow(self, claims: list[ClaimState]) -> None:
        ledger, gangs = self._ledger, dict[str, None]()
        # All leave before any joins: a role may have ended and been made anew in between.
        for claim in claims:
            if claim.spec.gang is not None:
                gangs[claim.spec.gang.name] = None
            elif claim in self.waiters:
                self.leave(self.waiters[claim])
        for name in gangs:
            for waiter in self._of_gang.pop(name, ()):
                self.leave(waiter)
        for claim in claims:
            waits = claim.spec.gang is None and ledger.waiting.get(claim.name) is claim
            if waits and is_ready(claim) and claim not in self.waiters:
                self._join(Waiter([claim], claim.since))
        for name in gangs:
            if name in ledger.gangs and (waiters := waiters_of(ledger.gangs[name])):
                self._of_gang[name] = waiters
                for waiter in waiters:
                    self._join(waiter)

    def _follow_devices(self) -> None:
        """What a claim needs changes with the catalog, and when a shared device claim does."""
        ledger, users = self._ledger, self._of_device_claim
        names = ledger.spread_device_changes()
        if self._catalog != ledger.inventory.catalog:
            self._catalog, names = ledger.inventory.catalog, dict.fromkeys(users)
        self._follow([waiter.head for name in names for waiter in users.get(name, ())])

    def _join(self, waiter: Waiter) -> None:
        self.waiters[waiter.head] = waiter
        self._fresh[waiter] = None

    def _file(self, waiter: Waiter) -> None:
        ledger, head = self._ledger, waiter.head
        for name in _device_claims(waiter):
            self._of_device_claim.setdefault(name, {})[waiter] = None
        try:
            waiter.needs = self._needs.of(waiter.members)
        except Unsolvable:  # until the catalog changes
            return
        gang = head.spec.gang
        is_partial = (
            gang is not None
            and (gang.same or gang.apart)
            and (gang.max or gang.size > len(waiter.members))
        )
        self._filed[waiter] = None
        if self._lines.add(waiter, bool(head.hold or is_partial or ledger.settings.plugins)):
            self._watch(waiter)

    def _watch(self, head_of_line: Waiter) -> None:
        due = head_of_line.since + self._ledger.settings.starvation_ms
        if due > self._ledger.time:
            self._starvation.set((head_of_line.head.name,), due)


def _device_claims(waiter: Waiter) -> list[str]:
    return [each.name for member in waiter.members for each in member.spec.device_claims]
