"""Where and when a starving claim or gang could start, if running claims end as expected."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fit.domains import Domains
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.gangs import orders_to_try
from tallyard.allocation.fit.needs import Needs, NeedsReader, Shape
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.peers import Peers, has_rules
from tallyard.allocation.fit.plugins import Plugins
from tallyard.allocation.fit.request import Request
from tallyard.allocation.fit.tables.mirror import Mirror
from tallyard.compiling import Vector
from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.run_times import expected_end
from tallyard.model.events import is_device_amount
from tallyard.model.resources import NOTHING, Measures, Resources, add_amounts, fits_in
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog import plans


class Seats(NamedTuple):
    time: float
    """`NEVER` or more if it waits for a claim with no expected end."""
    by_node: dict[str, Resources]
    whole: bool = False


class Forecaster:
    def __init__(
        self,
        ledger: Ledger,
        quota: Quota,
        fitter: Fitter,
        plugins: Plugins,
        peers: Peers,
        domains: Domains,
        mirror: Mirror,
        needs: NeedsReader,
    ) -> None:
        self._ledger = ledger
        self._quota = quota
        self._fitter = fitter
        self._plugins = plugins
        self._peers = peers
        self._domains = domains
        self._mirror = mirror
        self._needs = needs

    def amounts_suffice(self, members: list[ClaimState], needs: Needs) -> bool:
        """Whether the kernel alone can say where it fits."""
        gang = members[0].spec.gang
        is_tied = gang and (gang.same or gang.apart) and self._ledger.gangs[gang.name].running
        is_plain = not (needs.shape.special or needs.others or is_tied or self._plugins.active)
        return is_plain and not needs.shape.peers and self._mirror.columns.is_complete

    def could_run(self, members: list[ClaimState], needs: Needs) -> bool:
        """Were the nodes empty, for a waiter whose amounts the kernel has found room for."""
        ledger = self._ledger
        shapes = [needs.shape, *(shape for shape, _ in needs.others)]
        if any(shape.demand.scavenged for shape in shapes):  # an empty node has nothing idle
            return False
        must_be_firm = all(ledger.settings.sure_tier(tier) == "firm" for tier in needs.tiers)
        if must_be_firm and not ledger.reserved_roles:
            if ledger.settings.revocable_by_default and not self._has_cover(needs):
                return False
            if not self._quota.could_ever_be_firm(needs.role, needs.total):
                return False
        is_odd = needs.shape.port_count or _has_odd_devices(ledger, needs.shape)
        if self.amounts_suffice(members, needs) and not is_odd:
            return True
        nodes = [node for node in ledger.slots if node]
        of_member = self._needs.shapes(members)
        return self._fill(of_member, dict.fromkeys(of_member.values(), nodes), None) is not None

    def by_amounts(self, members: list[ClaimState], needs: Needs) -> Seats | None:
        time = plans.earliest_start(self._mirror.ask(needs, members[0]))
        if time == at.INF:
            return None
        each, by_node = needs.shape.demand.physical, {}
        for slot, count in sorted(Counter(self._mirror.answer(len(members))).items()):
            if node := self._ledger.slots[slot]:
                many = each if count == 1 else Resources.of({n: a * count for n, a in each.items})
                by_node[node.name] = many
        return Seats(time, by_node)

    def by_trial(self, members: list[ClaimState], needs: Needs, whole: bool) -> Seats | None:
        """Seats each member on the empty node whose amounts will be free soonest."""
        ranked, times, shapes = {}, {}, self._needs.shapes(members)
        for shape in dict.fromkeys(shapes.values()):
            tables = self._mirror.ask(needs._replace(shape=shape, members=1), members[0])
            plans.time_nodes(tables)
            time = times[shape] = tables.nodes[: len(self._ledger.slots), at.COST].copy()
            slots = np.lexsort((tables.nodes[: len(time), at.LEVEL], time))
            ranked[shape] = self._domains.nodes(slots[: np.count_nonzero(time < at.INF)])
        whole = whole or any(shape.special for shape in ranked) or self._plugins.active
        found = self._fill(shapes, ranked, times)
        return found and found._replace(whole=whole)

    def under_limits(
        self, head: ClaimState, needs: Needs, not_before: float
    ) -> tuple[float, dict[str, Measures]]:
        """When the limits above it will have room, and what will have ended under each by then."""
        asked = needs.total.amounts.keys()
        levels = [level for level in needs.role.path if level.limit.keys() & asked]
        if not levels:
            return not_before, {}
        tables, names = self._mirror.ask(needs, head), self._mirror.columns.physical
        time, freed = not_before, {}
        for level in levels + levels[:-1]:  # again, since a later one may have moved the time
            time = max(time, plans.time_limit(tables, self._mirror.parties.row(level), time))
            ended = zip(names, tables.columns[:, at.BUDGET].tolist(), strict=False)
            freed[level.name] = Measures.of({n: int(a) for n, a in ended if n in asked and a})
        return time, freed

    def _has_cover(self, needs: Needs) -> bool:
        guarantees = (level.guarantee for level in needs.role.path)
        named = ([(a, each[n]) for n, a in needs.total.items if n in each] for each in guarantees)
        return any(pairs and all(amount <= most for amount, most in pairs) for pairs in named)

    def _fill(
        self,
        shapes: dict[ClaimState, Shape],
        ranked: dict[Shape, list[Node]],
        times: dict[Shape, Vector] | None,
    ) -> Seats | None:
        """In the domain that is ready first; without `times`, in any."""
        members = list(shapes)
        ordered = sorted(members, key=lambda member: shapes[member].least.items, reverse=True)
        useful = np.array(sorted({n.slot for nodes in ranked.values() for n in nodes}), np.int64)
        best: Seats | None = None
        for part in self._domains.allowed(members, useful):
            slots = set(part.tolist())
            for order in orders_to_try(ordered, self._fitter):
                stacks = {
                    s: [n for n in reversed(ns) if n.slot in slots] for s, ns in ranked.items()
                }
                overlay = Overlay(self._ledger, self._quota, when="empty")
                if all(self._seat(overlay, m, stacks[shapes[m]], times is not None) for m in order):
                    if times is None:
                        return Seats(0, {})
                    seats = self._timed(overlay, shapes, times)
                    best = seats if best is None or seats.time < best.time else best
                    break
        return best

    def _seat(
        self, overlay: Overlay, member: ClaimState, stack: list[Node], with_peers: bool
    ) -> bool:
        """Whether it could ever run is remembered, so that must not depend on where peers are."""
        request = self._unbounded(member)
        if with_peers and has_rules(member.spec):
            is_open = self._peers.open_to(member, overlay)
            stack = [node for node in stack if is_open[node.slot]]
        while stack:
            node = stack[-1]
            if self._fitter.admits(request, node) and (
                spot := self._fitter.fit(request, node, overlay)
            ):
                seated = overlay.seats.get(node, ())
                if not self._plugins.active or not self._plugins.refusal(
                    member, node, seated, True
                ):
                    overlay.seat(member, spot)
                    return True
            stack.pop()
        return False

    def _unbounded(self, member: ClaimState) -> Request:
        """Reservations hold, but no quota, which will have changed once the nodes are empty."""
        ledger, spec = self._ledger, member.spec
        request = self._fitter.request_without_rules(member)
        if ledger.reserved_roles and ledger.settings.sure_tier(spec.tier) == "firm":
            request.ways = (("lent", "own"), ("lent", "unreserved"))
        return request

    def _timed(
        self, overlay: Overlay, shapes: dict[ClaimState, Shape], times: dict[Shape, Vector]
    ) -> Seats:
        """A claim whose amounts are free already lacks more, and waits for the node to empty."""
        ledger, latest, by_node = self._ledger, float(self._ledger.time), {}
        for node, seats in sorted(overlay.seats.items(), key=lambda item: item[0].slot):
            time = float(times[shapes[next(iter(seats))]][node.slot])
            seat = by_node[node.name] = sum((spot.resources for spot in seats.values()), NOTHING)
            if len(seats) > 1:
                time = max(time, self._when_free(node, seat))
            if time <= ledger.time and len(shapes) == 1:
                time = self._when_free(node, node.spec.resources)
            latest = max(latest, time)
        return Seats(latest, by_node)

    def _when_free(self, node: Node, wanted: Resources) -> float:
        now, grace_ms = self._ledger.time, self._ledger.settings.grace_ms
        ends = {c: expected_end(c, now, grace_ms) or at.NEVER for c in node.claims.values()}
        free, time = dict(node.room.free), float(now)
        for claim in sorted(ends, key=ends.__getitem__):
            if fits_in(wanted.items, free):
                break
            add_amounts(free, physical(claim.placed).items)
            time = ends[claim]
        return time


def _has_odd_devices(ledger: Ledger, shape: Shape) -> bool:
    """Such as 1.5 of what turned out to be a device."""
    listed = ledger.listed_devices
    return any(
        name in listed and not is_device_amount(amount) for name, amount in shape.least.items
    )
