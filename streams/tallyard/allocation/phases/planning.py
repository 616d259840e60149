"""Gives starving claims plans, and keeps those up with what has happened.

The one that has starved longest always has a plan. Others get one if it competes with none: for
other nodes, or under another limit.
"""

import numpy as np

from tallyard.allocation.fairness.quota import over_limit
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.forecast import Forecaster, Seats
from tallyard.allocation.fit.gangs import Seater
from tallyard.allocation.fit.request import Blocked
from tallyard.allocation.fit.tables.mirror import Mirror
from tallyard.allocation.phases.round import Round
from tallyard.allocation.queue.queue import Queue
from tallyard.allocation.queue.waiters import Waiter
from tallyard.compiling import Flags
from tallyard.ledger.run_times import LEAST_STEP_MS, expected_end
from tallyard.model.commands import Grant
from tallyard.model.notes import DropPlan, Plan
from tallyard.model.resources import UNMEASURED, Measures, Resources, fits_in
from tallyard.placement.backlog import layout as at

MOST_PLANS = 64
UNREVIEWED = 0
"""The `review` of a plan that stands for nodes which engine 1 set aside."""
MOST_SLIPS = 16
"""How often claims that were bound after a plan was made may put its start off."""


class Planner:
    def __init__(
        self,
        round: Round,
        queue: Queue,
        mirror: Mirror,
        forecaster: Forecaster,
        calendar: Calendar,
        seater: Seater,
    ) -> None:
        self._round = round
        self._ledger = round.ledger
        self._queue = queue
        self._mirror = mirror
        self._forecaster = forecaster
        self._calendar = calendar
        self._seater = seater
        self._is_final = self._is_provisional = False
        self._settled_at = 0, 0, 0
        """When a review last left nothing for a final one to do."""
        self._covered: tuple[object, bool] = None, False

    def review(self, is_final: bool) -> bool:
        """Whether any plan changed. `is_final` says that all who could be bound have been."""
        ledger, queue = self._ledger, self._queue
        notes, self._is_final = len(self._round.notes), is_final
        if is_final and self._settled_at == (ledger.round_seq, ledger.command_seq, notes):
            return False
        self._is_provisional = False
        first = self._longest_starving()
        for claim in sorted(ledger.planned.values(), key=lambda claim: claim.arrival):
            waiter = queue.waiters.get(claim)
            if claim.plan is None:
                continue
            if waiter is None or claim.hold or first is None or not self._is_starving(waiter):
                self._round.note(DropPlan, claim=claim.name)
            elif self._is_due(waiter, claim.plan):
                self._plan(waiter, claim is first.head)
        if first is not None:
            if first.head.plan is None:
                self._plan(first, True)
            self._plan_more()
        if not self._is_provisional:
            self._settled_at = ledger.round_seq, ledger.command_seq, len(self._round.notes)
        return len(self._round.notes) > notes

    def _longest_starving(self) -> Waiter | None:
        while (waiter := self._queue.first(at.PLAN)) is not None and not self._could_run(waiter):
            self._queue.skip(waiter, at.PLAN)
        return waiter

    def _plan_more(self) -> None:
        queue, has_skipped = self._queue, False
        while len(self._ledger.planned) < MOST_PLANS:
            if self._mark_covered() and not self._ledger.tree.limited:
                break
            if (waiter := queue.first(at.MORE_PLANS)) is None:
                break
            if waiter.head.plan is None and self._could_run(waiter):
                self._plan(waiter, False)
            if queue.file() and queue.waiters.get(waiter.head) is waiter:
                self._mirror.tables()
                queue.skip(waiter, at.MORE_PLANS)
                has_skipped = True
        if has_skipped:
            queue.retry_skipped()

    def _is_starving(self, waiter: Waiter) -> bool:
        is_old = waiter.since + self._ledger.settings.starvation_ms <= self._ledger.time
        return is_old and self._queue.is_filed(waiter)

    def _could_run(self, waiter: Waiter) -> bool:
        if waiter.judged_in != self._mirror.shape_epoch:
            waiter.judged_in = self._mirror.shape_epoch
            waiter.could_run = self._forecaster.could_run(waiter.members, waiter.needs)
        return waiter.could_run

    def _is_due(self, waiter: Waiter, plan: Plan) -> bool:
        ledger, changes = self._ledger, self._ledger.changes
        if self._settled_at[0] == ledger.round_seq and not plan.freed and plan.seats:
            # Binds on other nodes since the last review can neither delay it nor bring it forward.
            since = self._round.commands[self._settled_at[1] - ledger.round_began :]
            is_quiet = len(self._round.notes) == self._settled_at[2]
            if is_quiet and all(isinstance(c, Grant) and c.node not in plan.seats for c in since):
                return False
        if plan.review <= ledger.time or changes.policy or changes.reshaped:
            return True
        if plan.freed and any(
            level.name in plan.freed for r in changes.charged for level in r.path
        ):
            return True
        is_for_limit = not plan.seats and over_limit(waiter.needs.role, waiter.needs.total)
        if is_for_limit or not changes.touched:
            return False
        admitted = self._admitted(waiter)
        return any(admitted[node.slot] for node in changes.touched)

    def _plan(self, waiter: Waiter, is_first: bool) -> None:
        ledger, head, needs, old = self._ledger, waiter.head, waiter.needs, waiter.head.plan
        seats: Seats | None = Seats(ledger.time, {})
        is_doubtful = old is not None and (ledger.changes.policy or ledger.changes.reshaped)
        if is_doubtful and not (self._queue.could_ever_run(waiter) and self._could_run(waiter)):
            self._round.note(DropPlan, claim=head.name)
            return
        is_idle = old is not None and not old.seats and not old.freed and old.review > ledger.time
        if is_idle and (self._is_short(waiter) or self._waits_for_quota(waiter)):
            return
        # Claims that were let in may fill its limit for a while: it keeps its seats through that.
        is_over = over_limit(needs.role, needs.total) is not None
        if not is_over or (old is not None and old.seats and old.start is not None):
            if not self._make_way(waiter, is_first):
                if old is not None and (self._is_final or old.seats):
                    self._round.note(DropPlan, claim=head.name)
                self._is_provisional = True
                return
            seats = self._find_seats(waiter, old, is_over)
        kept = seats.by_node if seats is not None else old and old.seats
        if kept and not is_over and self._ready(kept) == len(kept):
            self._is_provisional |= not self._is_final
            if self._is_final and self._waits_for_quota(waiter):
                seats = Seats(at.NEVER, {})
        if seats is not None:
            self._note(waiter, seats, old)

    def _make_way(self, waiter: Waiter, is_first: bool) -> bool:
        """Whether it may have seats. The first ends the plans that compete for its nodes."""
        ledger, old = self._ledger, waiter.head.plan
        if (
            old is not None
            and old.seats
            and old.review != UNREVIEWED
            and not ledger.changes.reshaped
        ):
            return True
        mine = self._admitted(waiter)
        for other in self._seated():
            if other is not waiter and (mine & self._admitted(other)).any():
                if not is_first:
                    return False
                self._round.note(DropPlan, claim=other.head.name)
        return True

    def _find_seats(self, waiter: Waiter, old: Plan | None, is_over: bool) -> Seats | None:
        """None leaves it as it is."""
        ledger, forecaster = self._ledger, self._forecaster
        members, needs, now = waiter.members, waiter.needs, self._ledger.time
        # A plan that moved whenever a guess changed would never see its nodes drain.
        is_settled = old is not None and old.review > now and self._seats_stand(old)
        if old is not None and is_settled and old.whole:
            return None
        seats = None
        if forecaster.amounts_suffice(members, needs):
            seats = forecaster.by_amounts(members, needs)
            if seats is None:
                return Seats(at.NEVER, {})
            if any(ledger.nodes[name].spec.reservations for name in seats.by_node):
                seats = None
        if seats is None:
            if is_settled:
                return None
            seats = forecaster.by_trial(members, needs, whole=False) or Seats(at.NEVER, {})
        if old is not None and is_settled and old.start is None:
            stays_closed = seats.time >= at.NEVER or old.slips >= MOST_SLIPS
            if stays_closed and self._ready(seats.by_node) <= self._ready(old.seats or {}):
                return None
        if seats.time > now or is_over:
            return seats
        if not self._is_final:
            self._is_provisional = True
            return seats if self._should_keep_room(waiter, seats, old) else None
        return forecaster.by_trial(members, needs, whole=True) or Seats(at.NEVER, {})

    def _is_short(self, waiter: Waiter) -> bool:
        """Whether guarantees keep it from some of its nodes, or would once those had room."""
        request = self._seater.fitter.request(waiter.head)
        by_kind = (terms for terms, _ in (request.by_kind or {}).values())
        whole = self._seater.quota.terms(waiter.needs.role, waiter.needs.total)
        return any(terms.short for terms in (whole, *by_kind))

    def _waits_for_quota(self, waiter: Waiter) -> bool:
        """Whether it fits but for a guarantee or an older plan's limit: room would not help it."""
        blocked = self._seater.seat(waiter.members)
        if (
            not isinstance(blocked, Blocked)
            or blocked.needs_node_change
            or blocked.cause == "plugin"
        ):
            return False
        return not isinstance(self._seater.seat(waiter.members, rules=False), Blocked)

    def _should_keep_room(self, waiter: Waiter, seats: Seats, old: Plan | None) -> bool:
        """For a waiter that fits now. A single claim whose plan has cost nothing yet takes its
        turn, or a long backlog would be served by age alone, and not fairly."""
        if old is not None and not old.seats:
            return bool(old.freed) and old.start is not None and old.start > self._ledger.time
        if len(waiter.members) > 1:
            return True
        if old is None or old.seats is None:
            return False
        name, seat = next(iter(old.seats.items()))
        room = self._ledger.nodes[name].room
        scarce = [n for n in seat.amounts if n in room.banks] or list(seat.amounts)
        return name in seats.by_node or all(room.free.get(n, 0) > 0 for n in scarce)

    def _ready(self, seats: dict[str, Resources]) -> int:
        """On how many of its nodes the room is free already."""
        nodes = self._ledger.nodes
        return sum(fits_in(seat.items, nodes[name].room.free) for name, seat in seats.items())

    def _seats_stand(self, plan: Plan) -> bool:
        ledger = self._ledger
        if not plan.seats or ledger.changes.policy:
            return False
        return not any(node.name in plan.seats for node in ledger.changes.reshaped)

    def _note(self, waiter: Waiter, seats: Seats, old: Plan | None) -> None:
        ledger, head, now = self._ledger, waiter.head, self._ledger.time
        time, freed = self._forecaster.under_limits(head, waiter.needs, seats.time)
        start, slips = int(time) if time < at.NEVER else None, old.slips if old else 0
        has_overrun = False
        if old is not None and old.start is not None:
            overran = self._overran(old, old.start)
            has_overrun = bool(overran)
            if start is None or start > old.start:
                slips += max(overran, default=0) > old.first_seq or not old.seats
        if slips >= MOST_SLIPS:
            start = None
        if start is None:
            freed = dict.fromkeys(freed, UNMEASURED)
        if not seats.by_node and seats.time >= at.NEVER:
            freed = {}
        same_seats = old is not None and (old.seats, old.whole) == (seats.by_node, seats.whole)
        is_same = old is not None and (old.start, old.freed) == (start, freed) and old.review > now
        if is_same and same_seats and not has_overrun:
            return
        review = start if start and start > now else now + max(now - waiter.since, LEAST_STEP_MS)
        self._round.note(
            Plan,
            claim=head.name,
            seats=None if same_seats else seats.by_node,
            whole=seats.whole,
            start=start,
            time=now,
            review=review,
            first_seq=old.first_seq if old and old.review != UNREVIEWED else ledger.command_seq,
            slips=slips,
            charge=Measures.of(waiter.needs.total.amounts) if freed else UNMEASURED,
            freed=freed,
        )
        if freed and (old is None or old.freed.keys() != freed.keys()):
            self._calendar.notice_plan()

    def _overran(self, plan: Plan, start: int) -> list[int]:
        """The `seq` of each claim on its nodes that it had counted on to end, and cannot now."""
        ledger, found = self._ledger, []
        now, grace_ms = ledger.time, ledger.settings.grace_ms
        for name in plan.seats or () if plan.time < now else ():
            for claim in ledger.nodes[name].claims.values():
                if (expected_end(claim, now, grace_ms) or at.NEVER) > start:
                    then = expected_end(claim, max(plan.time, claim.placed.time), grace_ms)
                    if then is not None and then <= start:
                        found.append(claim.placed.seq)
        return found

    def _seated(self) -> list[Waiter]:
        claims = sorted(self._ledger.planned.values(), key=lambda claim: claim.arrival)
        waiters = (self._queue.waiters.get(c) for c in claims if c.plan and c.plan.seats)
        return [waiter for waiter in waiters if waiter and self._queue.is_filed(waiter)]

    def _admitted(self, waiter: Waiter) -> Flags:
        return self._mirror.admitted(waiter.needs)

    def _mark_covered(self) -> bool:
        """Tells the kernel which nodes the claims with seats could use. Returns whether all."""
        self._queue.file()
        seated, mirror = self._seated(), self._mirror
        tables = mirror.tables()
        key = mirror.shape_epoch, {waiter.needs.shape.demand.constraints for waiter in seated}
        if key != self._covered[0]:
            slots = len(self._ledger.slots)
            covered = np.logical_or.reduce(
                [np.zeros(slots, np.bool_), *map(self._admitted, seated)]
            )
            tables.nodes[:slots, at.IS_COVERED] = covered
            self._covered = key, np.count_nonzero(covered) == len(self._ledger.nodes)
        return self._covered[1]
