"""The rules of time: who may use planned room, and who may start before a window."""

import numpy as np

from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.request import Blocked, Request, Spot
from tallyard.compiling import Flags, Words
from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.run_times import expected_end, expected_run
from tallyard.ledger.windows import keeps_out, start_of
from tallyard.model.events import Window
from tallyard.model.notes import Plan
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts, add_amounts

NEVER = 1 << 62
_CLOSINGS_KEPT = 64


class Calendar:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._closings: dict[tuple[int, str], Words] = {}
        self._limit_plans: dict[Role, list[ClaimState]] | None = None

    def refusal(self, request: Request, spot: Spot, overlay: Overlay | None) -> Blocked | None:
        ledger, claim, node = self._ledger, request.claim, spot.node
        # A claim that revokes starts only when its victims have gone.
        delay = ledger.settings.grace_ms if overlay and overlay.gone else 0
        if node.upcoming and (window := self._window_in_the_way(claim, spot, delay)):
            return Blocked("window", window.window, needs_node_change=not self._has_quota(request))
        if not ledger.planned or spot.entitled or (claim.hold and claim.hold.node == node.name):
            return None
        owner = node.planned_for
        if owner is not None and not self._may_pass(claim, owner):
            wanted = dict(spot.charge.amounts)
            for seat in overlay.seats.get(node, {}).values() if overlay else ():
                add_amounts(wanted, seat.charge.items)
            beside = self.beside(node)
            if beside is None or any(wanted.get(name, 0) > most for name, most in beside.items()):
                return Blocked("plan", owner.name, needs_node_change=not self._has_quota(request))
        return self.limit_refusal(request, spot.charge.amounts) if ledger.tree.limited else None

    def limit_refusal(self, request: Request, charge: Amounts) -> Blocked | None:
        """Whether the claim would take planned room under a limit."""
        for level in request.role.path:
            for owner in self.plans_under(level) if level.limit else ():
                if not self._may_pass(request.claim, owner):
                    for name, left in self.beside_limit(level, _plan_of(owner)).items():
                        if name in charge and charge[name] + request.taken.used.get(name, 0) > left:
                            return Blocked("plan", owner.name, name)
        return None

    def beside(self, node: Node) -> Amounts | None:
        """Of each resource that its plan needs, what others may take for good; None if nothing
        may enter."""
        ledger, plan = self._ledger, _plan_of(node.planned_for)
        if plan.whole:
            return None
        left = dict(node.room.free)
        for name, bank in node.room.banks.items():
            if plan.start is None:
                left[name] = min(left.get(name, 0), bank.whole.bit_count() * UNIT)
            else:
                left[name] = left.get(name, 0) - (bank.count - bank.healthy.bit_count()) * UNIT
        for claim in node.claims.values() if plan.start is not None else ():
            end = expected_end(claim, max(plan.time, claim.placed.time), ledger.settings.grace_ms)
            if end is not None and end <= (plan.start or 0):
                add_amounts(left, physical(claim.placed).items)
        seat = (plan.seats or {})[node.name]
        return {name: max(left.get(name, 0) - amount, 0) for name, amount in seat.items}

    def beside_limit(self, level: Role, plan: Plan) -> Amounts:
        """Of each resource that a plan needs under this limit, what others may take for good."""
        freed = plan.freed[level.name].amounts
        return {
            name: level.limit[name] - level.used.get(name, 0) + freed.get(name, 0) - amount
            for name, amount in plan.charge.items
            if name in level.limit
        }

    def plans_under(self, level: Role) -> list[ClaimState]:
        """The claims whose plans keep room under the role's limit, the oldest first."""
        ledger = self._ledger
        if self._limit_plans is None:
            self._limit_plans = {}
            for claim in sorted(ledger.planned.values(), key=lambda claim: claim.arrival):
                for name in _plan_of(claim).freed:
                    self._limit_plans.setdefault(ledger.roles[name], []).append(claim)
        found = self._limit_plans.get(level, ())
        return [claim for claim in found if claim.plan and level.name in claim.plan.freed]

    def notice_plan(self) -> None:
        """After a plan has begun to keep room under a limit."""
        self._limit_plans = None

    def _window_in_the_way(self, claim: ClaimState, spot: Spot, delay: int) -> Window | None:
        """A window that the claim's time limit and grace would run into."""
        if claim.limit_ms is None:
            return None
        ledger = self._ledger
        end = ledger.time + delay + claim.limit_ms + ledger.settings.grace_ms
        firm = spot.tier == "firm"
        early = (window for window in spot.node.upcoming if start_of(window) < end)
        return next((w for w in early if keeps_out(w, claim.spec.role, firm)), None)

    def clear_of_windows(self, claim: ClaimState, firm: bool) -> Flags | None:
        """By slot, where no window would cut the claim short; None if none would anywhere."""
        ledger = self._ledger
        key = ledger.shape_version, claim.spec.role if firm else ""
        if key not in self._closings:
            if len(self._closings) >= _CLOSINGS_KEPT:
                self._closings.clear()
            closings = self._closings[key] = np.full(len(ledger.slots), NEVER, np.int64)
            for node in filter(None, map(ledger.nodes.get, ledger.node_windows)):
                starts = (start_of(w) for w in node.upcoming if keeps_out(w, key[1], firm))
                closings[node.slot] = next(starts, NEVER)
        limit = claim.limit_ms
        end = NEVER if limit is None else ledger.time + limit + ledger.settings.grace_ms
        clear = self._closings[key] >= end
        return None if clear.all() else clear

    def _may_pass(self, claim: ClaimState, owner: ClaimState) -> bool:
        ledger, mine, theirs = self._ledger, claim.spec, owner.spec
        if mine.role == theirs.role and mine.priority > theirs.priority:
            return True
        head: ClaimState | None = claim
        gang = ledger.gangs.get(mine.gang.name) if mine.gang else None
        if gang is not None and gang.running < gang.spec.size:
            head = next((gang.members[n] for n in ledger.planned if n in gang.members), None)
        # Of two plans the older goes first, or each could wait for the other.
        if head is not None and head.plan is not None and head.arrival <= owner.arrival:
            return True
        start, run = _plan_of(owner).start, expected_run(claim, ledger.settings.grace_ms)
        return start is not None and run is not None and ledger.time + run <= start

    def _has_quota(self, request: Request) -> bool:
        """Whether a change in its role's use could give the claim another tier or right."""
        return bool(self._ledger.reserved_roles) or any(r.guarantee for r in request.role.path)


def _plan_of(claim: ClaimState | None) -> Plan:
    if claim is None or claim.plan is None:
        raise LookupError("there is no plan")
    return claim.plan
