"""Chooses the claims to revoke so that a waiting claim, or gang, will fit.

A kernel proposes the cheapest victims by amounts alone. Here the proposal is checked exactly, and
widened or replaced where ports, links, shares of devices or structured devices need that.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fairness.rights import Rights
from tallyard.allocation.fairness.shares import Shares
from tallyard.allocation.fit.clearance import Clearance, Harm
from tallyard.allocation.fit.domains import Domains
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.gangs import gang_tiers, orders_to_try
from tallyard.allocation.fit.needs import Needs, NeedsReader, Shape
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.peers import has_rules
from tallyard.allocation.fit.placer import Placer
from tallyard.allocation.fit.request import Request
from tallyard.allocation.fit.tables.mirror import Mirror
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.windows import keeps_out
from tallyard.model.quantities import UNIT
from tallyard.model.values import Tier
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.victims import choose_victims, price_nodes

NODES_COMPARED = 16
"""Beyond the first on which a claim could be seated, when that was not the kernel's choice."""
DOMAINS_COMPARED = 8

Step = tuple[Node, list[ClaimState]]
"""A node for one member, with the victims proposed there."""


class VictimSearch:
    def __init__(
        self,
        ledger: Ledger,
        shares: Shares,
        quota: Quota,
        fitter: Fitter,
        placer: Placer,
        domains: Domains,
        mirror: Mirror,
        needs: NeedsReader,
    ) -> None:
        self._ledger = ledger
        self._shares = shares
        self._quota = quota
        self._fitter = fitter
        self._placer = placer
        self._domains = domains
        self._mirror = mirror
        self._needs = needs

    def find(self, members: list[ClaimState], needs: Needs) -> Clearance | None:
        """As the owner of a guarantee or reservation if it can be one; else by its other rights.

        It breaks a group's budget only if no victims within the budgets would do.
        """
        if not needs.may_revoke:
            return None
        clearance = self._find(members, needs, keeps_budgets=False)
        if clearance and self._ledger.groups.budgets and clearance.breaks_a_budget():
            return self._find(members, needs, keeps_budgets=True) or clearance
        return clearance

    def _find(
        self, members: list[ClaimState], needs: Needs, keeps_budgets: bool
    ) -> Clearance | None:
        ledger, head = self._ledger, members[0]
        priority = min(member.spec.priority for member in members)
        needs = needs._replace(priority=priority)
        has_owners = ledger.tree.guaranteed or ledger.reserved_roles
        for as_owner in (True, False) if has_owners else (False,):
            if not choose_victims(self._mirror.ask(needs, head), as_owner):
                continue
            proposal = self._proposal()
            rights = (
                None
                if as_owner
                else Rights(ledger, self._shares, needs.role, priority, needs.total)
            )
            for tier in gang_tiers(ledger, head)[: 1 if as_owner else None]:
                if clearance := self._seat(members, needs, tier, rights, proposal, keeps_budgets):
                    return clearance
        return None

    def _proposal(self) -> tuple[list[ClaimState], list[Step]]:
        """The victims for limits, and a step for each member."""
        mirror, victims = self._mirror, list[ClaimState]()
        for_limits, steps = victims, list[Step]()
        for word in mirror.answer(int(mirror.pool[at.OUT])):
            if word >= 0:
                victims.append(mirror.nodes.claim_in(word))
                continue
            if word < -1 and (node := self._ledger.slots[-2 - word]):
                steps.append((node, victims))
            victims = []
        return for_limits, steps

    def _seat(
        self,
        members: list[ClaimState],
        needs: Needs,
        tier: Tier | None,
        rights: Rights | None,
        proposal: tuple[list[ClaimState], list[Step]],
        keeps_budgets: bool,
    ) -> Clearance | None:
        def begin() -> Clearance:
            overlay = Overlay(self._ledger, self._quota, when="future")
            clearance = Clearance(
                self._ledger,
                self._shares,
                self._fitter,
                self._placer,
                overlay,
                rights,
                keeps_budgets,
            )
            clearance.begin(members, tier, proposal[0])
            return clearance

        clearance = begin()
        if len(members) == 1 and not needs.same:
            return self._seat_single(clearance, members[0], needs, rights is None, proposal[1][0])
        running = self._domains.running_nodes(members[0]) if needs.same else ()
        if not needs.others and not running:
            steps = zip(members, proposal[1], strict=True)
            if all(clearance.seat(member, *step) for member, step in steps) and clearance.finish():
                return clearance
        shapes = self._needs.shapes(members)
        ranked = {
            shape: self._by_price(needs, shape, members[0], rights is None)
            for shape in dict.fromkeys(shapes.values())
        }
        for shape, member in {shape: member for member, shape in shapes.items()}.items():
            if not member.spec.near and not member.spec.spread:  # its gang may open more for those
                ranked[shape] = self._not_closed(ranked[shape], member)
        useful = np.unique([node.slot for nodes in ranked.values() for node in nodes]).astype(
            np.int64
        )
        ordered = sorted(members, key=lambda member: len(ranked[shapes[member]]))
        found: list[Clearance] = []
        for part in self._domains.allowed(members, useful):
            slots = set(part.tolist())
            for order in orders_to_try(ordered, self._fitter):
                stacks = {
                    s: [n for n in reversed(ns) if n.slot in slots] for s, ns in ranked.items()
                }
                clearance = begin()
                seated = (_seat_on_first(clearance, m, stacks[shapes[m]]) for m in order)
                if all(seated) and clearance.finish():
                    found.append(clearance)
                    break
            if len(found) == DOMAINS_COMPARED:
                break
        return min(found, key=lambda each: each.harm(each.overlay.gone), default=None)

    def _seat_single(
        self, clearance: Clearance, claim: ClaimState, needs: Needs, as_owner: bool, step: Step
    ) -> Clearance | None:
        """Better links count for more than less work, but not for more than lower priority."""
        request = clearance.request(claim)
        is_firm = all(tier == "firm" for tier, _ in request.ways)
        picky = _picky(request) if self._could_be_picky(request) else None
        options: list[tuple[tuple[bool, int, bool, Harm], Node, list[ClaimState]]] = []

        def weigh(steps: Iterable[Step]) -> Iterator[bool]:
            """Yields, for each node that would do, whether the best that could be hoped for."""
            for node, proposed in steps:
                for goal in filter(None, (picky, request)):
                    victims = clearance.victims_for(goal, request, node, proposed)
                    if victims is not None:
                        is_linked = picky is None or clearance.fits(picky, node, victims)
                        harm = clearance.harm(clearance.with_gangs(victims))
                        is_cut_short = (
                            any(keeps_out(w, claim.spec.role, is_firm) for w in node.upcoming)
                            and claim.limit_ms is None
                        )
                        options.append(
                            ((is_cut_short, harm[0], not is_linked, harm), node, victims)
                        )
                        is_proposed = {*clearance.with_gangs(victims)} <= {*proposed}
                        yield is_proposed and is_linked and not is_cut_short
                        break

        if not any(weigh([step])):
            others = self._not_closed(self._by_price(needs, needs.shape, claim, as_owner), claim)
            for _ in islice(weigh((n, []) for n in others if n is not step[0]), NODES_COMPARED):
                pass
        for _, node, victims in sorted(options, key=lambda option: option[0]):
            if clearance.take_seat(request, node, victims):
                return clearance if clearance.finish() else None
        return None

    def _not_closed(self, nodes: list[Node], claim: ClaimState) -> list[Node]:
        """Leaves out those that peers close to it whatever is revoked there."""
        if not has_rules(claim.spec):
            return nodes
        overlay = Overlay(self._ledger, self._quota, when="future")
        could_open = self._placer.peers.could_open(claim, overlay)
        return [node for node in nodes if could_open[node.slot]]

    def _could_be_picky(self, request: Request) -> bool:
        listed, demand = self._ledger.listed_devices, request.demand
        several = any(amount > UNIT and name in listed for name, amount in demand.physical.items)
        return several and demand.links != "best"

    def _by_price(self, needs: Needs, shape: Shape, head: ClaimState, as_owner: bool) -> list[Node]:
        """The nodes on which the amounts of one such member could be freed, the cheapest first."""
        tables = self._mirror.ask(needs._replace(shape=shape, members=1), head)
        price_nodes(tables, as_owner)
        prices = tables.nodes[: len(self._ledger.slots)]
        slots = np.lexsort((-prices[:, at.NEWEST], prices[:, at.COST], prices[:, at.LEVEL]))
        return self._domains.nodes(slots[: np.count_nonzero(prices[:, at.LEVEL] < at.INF)])


def _seat_on_first(clearance: Clearance, member: ClaimState, stack: list[Node]) -> bool:
    while stack and not clearance.seat(member, stack[-1], []):
        stack.pop()
    return bool(stack)


def _picky(request: Request) -> Request:
    demand = replace(request.demand, links="best")
    picky = Request(request.claim, request.role, demand, request.terms, request.ways, request.taken)
    picky.by_kind = request.by_kind
    return picky
