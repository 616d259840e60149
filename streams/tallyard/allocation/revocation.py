"""Revokes borrowers for waiting claims that have the right, and holds what is freed for them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tallyard.allocation.domains import Domains, Slots
from tallyard.allocation.exposure import Exposure
from tallyard.allocation.fitter import Fitter
from tallyard.allocation.gangs import gang_tiers, joint_requests, other_orders
from tallyard.allocation.lifecycle import LifeCycle
from tallyard.allocation.placer import Placer
from tallyard.allocation.quota import Quota
from tallyard.allocation.request import Request, Spot
from tallyard.allocation.rights import Rights
from tallyard.allocation.round import Round
from tallyard.allocation.shares import Shares
from tallyard.allocation.victims import Plan, all_borrowers, borrowers_of, borrowers_on
from tallyard.ledger import accounts
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.notes import DropHold, Hold
from tallyard.model.resources import NOTHING, Resources
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex

DOMAINS_COMPARED = 8


class Revoker:
    def __init__(
        self,
        round: Round,
        shares: Shares,
        quota: Quota,
        fitter: Fitter,
        placer: Placer,
        index: NodeIndex,
        domains: Domains,
        life_cycle: LifeCycle,
    ) -> None:
        self._round = round
        self._ledger = round.ledger
        self._shares = shares
        self._quota = quota
        self._fitter = fitter
        self._placer = placer
        self._index = index
        self._domains = domains
        self._life_cycle = life_cycle
        self._exposure = Exposure(self._ledger, shares)
        self.expecting: list[ClaimState] = []
        """Claims that will fit in what others' victims free. They hold it only while revocation
        is being decided, so that nobody revokes twice for the same room or counts on it twice."""
        self.was_over_limit = False
        """Whether the last claim tried may revoke its own role's borrowers once it does not fit."""

    def charge_of(self, members: list[ClaimState]) -> Resources:
        return sum((self._fitter.demand(member.spec).physical for member in members), NOTHING)

    def plan(self, members: list[ClaimState], suspects: Iterable[Node] | None) -> Plan | None:
        """With `suspects`, no other node has changed in the claim's favour since it last failed."""
        self._shares.sync()
        self.was_over_limit = False
        head = members[0]
        role, charge = self._ledger.roles[head.spec.role], self.charge_of(members)
        priority = min(member.spec.priority for member in members)
        rights = Rights(self._ledger, self._shares, role, priority, charge)
        if head.spec.gang is None:
            plan = self._plan_single(self._fitter.request(head), rights, suspects)
        else:
            plan = self._plan_gang(members, rights)
        if plan is not None:
            plan.put_off_unreserving()
        return plan

    def carry_out(self, plan: Plan) -> None:
        if not plan.victims:
            with accounts.what_if(self._ledger):
                for request, spot in plan.seats:
                    hold = Hold(after=0, **_held(request.claim, spot))  # type: ignore[arg-type]
                    accounts.add_hold(self._ledger, request.claim, hold)
                    self._ledger.changes.queue[request.claim] = None
                    self.expecting.append(request.claim)
            return
        gainers = {spot.node.name: request.claim.name for request, spot in reversed(plan.seats)}
        for victim, reason in plan.victims.items():
            gainer = gainers.get(victim.placed.node, plan.seats[0][0].claim.name)
            self._life_cycle.evict(victim, reason, gainer)
        for request, spot in plan.seats:
            self._round.note(Hold, **_held(request.claim, spot))

    def stop_expecting(self) -> None:
        claims, self.expecting = self.expecting, []
        with accounts.what_if(self._ledger):
            for claim in claims:
                accounts.remove_hold(self._ledger, claim)
                self._ledger.changes.queue[claim] = None

    def drop_broken_holds(self, claims: Iterable[ClaimState]) -> None:
        """A hold ends when its claim could no longer be bound on what it holds."""
        checked: set[ClaimState] = set()
        for claim in sorted(claims, key=lambda claim: claim.arrival):
            if claim.hold is None or claim in checked:
                continue
            members = [member for member in self._ledger.gang_of(claim) if member.grant is None]
            checked.update(members)
            if not self._holds_are_sound(members):
                for member in members:
                    if member.hold is not None:
                        self._round.note(DropHold, claim=member.name)

    def _holds_are_sound(self, members: list[ClaimState]) -> bool:
        ledger, gang = self._ledger, members[0].spec.gang
        holds = [member.hold for member in members if member.hold is not None]
        if len(holds) < len(members) or (gang and len(ledger.gangs[gang.name]) < gang.size):
            return False
        nodes = [ledger.nodes[hold.node] for hold in holds]
        if gang and gang.same and len({n.spec.labels.get(gang.same, n) for n in nodes}) > 1:
            return False
        with accounts.holds_lifted(ledger, members):
            role, charge = ledger.roles[members[0].spec.role], self.charge_of(members)
            rights = Rights(ledger, self._shares, role, 0, charge)
            plan, terms = self._new_plan(rights), self._quota.terms(role, charge)
            for member, hold, node in zip(members, holds, nodes, strict=True):
                request = self._fitter.request(member, tier=hold.tier, terms=terms)
                if not self._fitter.admits(request, node):
                    return False
                if not plan.seat_without_victims(request, node, despite_set_aside=True):
                    return False
            devices_stand = all(
                (node.room.banks[name].healthy >> device) & 1
                for hold, node in zip(holds, nodes, strict=True)
                for name, devices in (hold.devices or {}).items()
                if name in node.room.banks
                for device in devices
            )
            return devices_stand and rights.stays_within_limit([])

    def _plan_single(
        self, request: Request, rights: Rights, suspects: Iterable[Node] | None
    ) -> Plan | None:
        if not request.ways or self._placer.obstacle(request):
            return None
        if request.terms.over_limit:
            limited = request.terms.over_limit[0]
            self.was_over_limit = bool(limited.borrowers or limited.leaving)
            if not self.was_over_limit or self._fits_but_for_quota(request.claim):
                return None
        tops = None if _may_be_owner(request) else rights.rival_tops(self._exposure)
        if tops == []:
            return None
        allowed = self._index.could_yield(request.demand)
        plan: Plan | None = None
        if allowed.any() and (
            suspects is None
            or self._new_plan(rights).seat_by_revoking(
                request, borrowers_on(self._ledger, suspects), allowed
            )
        ):
            plan = self._new_plan(rights)
            if not plan.seat_by_revoking(request, self._borrowers(allowed, tops), allowed):
                plan = None
        if (plan or request.may_be_entitled) and rights.stays_within_limit([]):
            for node in self._leaving_nodes(allowed):
                waiting = self._new_plan(rights)
                if waiting.seat_without_victims(request, node) and (
                    plan or waiting.seats[0][1].entitled
                ):
                    return waiting
        return plan

    def _plan_gang(self, members: list[ClaimState], rights: Rights) -> Plan | None:
        for tier in gang_tiers(self._ledger, members[0]):
            requests = joint_requests(self._ledger, self._quota, self._fitter, members, tier)
            if not all(r.ways and not self._placer.obstacle(r) for r in requests):
                continue
            demands = dict.fromkeys(request.demand for request in requests)
            allowed = {demand: self._index.could_yield(demand) for demand in demands}
            requests.sort(key=lambda r: (int(allowed[r.demand].sum()), _minus(r.demand.physical)))
            useful = np.flatnonzero(np.logical_or.reduce(list(allowed.values())))
            plans = []
            for part in self._domains.allowed(members, useful):
                if plan := self._seat_gang(requests, rights, allowed, part):
                    plans.append(plan)
                if len(plans) == DOMAINS_COMPARED:
                    break
            if plans:
                return min(plans, key=_harm)
        return None

    def _seat_gang(
        self,
        requests: list[Request],
        rights: Rights,
        allowed: dict[Demand, NDArray[np.bool_]],
        part: Slots,
    ) -> Plan | None:
        def seat(order: list[Request]) -> Plan | None:
            return self._seat_in_order(order, rights, allowed, part)

        if plan := seat(requests):
            return plan
        orders = other_orders(requests)
        if not orders or not all(seat([request]) for request in requests):
            return None
        return next(filter(None, map(seat, orders)), None)

    def _seat_in_order(
        self,
        requests: list[Request],
        rights: Rights,
        allowed: dict[Demand, NDArray[np.bool_]],
        part: Slots,
    ) -> Plan | None:
        plan = self._new_plan(rights)
        roomy: dict[Demand, list[Node]] = {}
        masks: dict[Demand, NDArray[np.bool_]] = {}
        for request in requests:
            demand = request.demand
            if demand not in masks:
                masks[demand] = np.zeros_like(allowed[demand])
                masks[demand][part] = allowed[demand][part]
                free = np.flatnonzero(masks[demand] & (self._index.copies(demand) > 0))
                nodes = self._domains.nodes(free) + self._leaving_nodes(masks[demand])
                nodes += [node for node in plan.cleared_nodes if masks[demand][node.slot]]
                roomy[demand] = nodes[::-1]
            nodes = roomy[demand]
            while nodes and not plan.seat_without_victims(request, nodes[-1]):
                nodes.pop()
            if not nodes:
                before = len(plan.gone)
                if not plan.seat_by_revoking(
                    request, self._borrowers(masks[demand]), masks[demand]
                ):
                    return None
                cleared = [self._ledger.nodes[c.placed.node] for c in plan.gone[before:]]
                for other, stack in roomy.items():
                    stack += [node for node in cleared if masks[other][node.slot]]
        plan.spare_the_needless()
        return plan if rights.stays_within_limit(plan.gone) else None

    def _borrowers(
        self, allowed: NDArray[np.bool_], tops: list[Role] | None = None
    ) -> Iterable[ClaimState]:
        """At least those on the allowed nodes, of the given top roles if any are given."""
        slots = np.flatnonzero(allowed)
        if len(slots) * 16 <= len(allowed):
            return borrowers_on(self._ledger, self._domains.nodes(slots))
        return all_borrowers(self._ledger) if tops is None else borrowers_of(self._ledger, tops)

    def _leaving_nodes(self, allowed: NDArray[np.bool_]) -> list[Node]:
        nodes = {self._ledger.nodes[c.placed.node] for c in self._ledger.leaving.values()}
        return sorted((node for node in nodes if allowed[node.slot]), key=lambda node: node.slot)

    def _fits_but_for_quota(self, claim: ClaimState) -> bool:
        return self._placer.find(self._fitter.request_without_rules(claim)) is not None

    def _new_plan(self, rights: Rights) -> Plan:
        return Plan(self._ledger, self._fitter, self._placer, rights)


def _may_be_owner(request: Request) -> bool:
    """With structured devices, that shows only once they are chosen."""
    return request.may_be_entitled or bool(request.claim.spec.device_claims)


def _held(claim: ClaimState, spot: Spot) -> dict[str, object]:
    fields = (
        "tier",
        "resources",
        "devices",
        "scavenged",
        "reserved_for",
        "reserved",
        "allocations",
    )
    return {"claim": claim.name, "node": spot.node.name} | {f: getattr(spot, f) for f in fields}


def _minus(resources: Resources) -> list[tuple[str, int]]:
    """Sorts larger sets first."""
    return [(name, -amount) for name, amount in resources.items]


def _harm(plan: Plan) -> tuple[int, int, int]:
    gone = plan.gone
    if not gone:
        return -(2**31) - 1, 0, 0
    return max(c.spec.priority for c in gone), len(gone), -min(c.placed.seq for c in gone)
