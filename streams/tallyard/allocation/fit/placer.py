"""Finds the best node for one claim."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.peers import Closure, Peers, has_rules
from tallyard.allocation.fit.plugins import Plugins
from tallyard.allocation.fit.request import NO_ROOM, Blocked, Request, Spot, Way
from tallyard.allocation.fit.structured.counts import DeviceCounts
from tallyard.compiling import Flags, Words
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.events import Claim
from tallyard.placement.index import SKIP, NodeIndex, Skip

FEW_NODES = 512
"""So many are ranked afresh. Of more, it is quicker to keep a ranking and remember refusals."""

Veto = Callable[[Spot], bool]


class Placer:
    def __init__(
        self,
        ledger: Ledger,
        quota: Quota,
        fitter: Fitter,
        index: NodeIndex,
        calendar: Calendar,
        plugins: Plugins,
        peers: Peers,
        counts: DeviceCounts,
    ) -> None:
        self._counts = counts
        self._ledger = ledger
        self._quota = quota
        self._fitter = fitter
        self._index = index
        self.calendar = calendar
        self._plugins = plugins
        self.peers = peers

    def find(
        self,
        request: Request,
        overlay: Overlay | None = None,
        among: Words | None = None,
        veto: Veto | None = None,
    ) -> Spot | None:
        """After a failure, nodes that have not failed come first, and the latest to fail last.

        The index must know of the overlay's rooms. If there is no spot, `request.blocked` says why.
        """
        claim, terms = request.claim, request.terms
        if (obstacle := self.obstacle(request)) is not None:
            request.blocked = Blocked("obstacle", obstacle)
            return None
        if terms.over_limit:
            request.blocked = Blocked("limit", terms.over_limit[0].name, terms.over_limit[1])
            return None
        closures = self.peers.closures(claim, overlay) if has_rules(claim.spec) else None
        if closures:
            is_open = ~np.logical_or.reduce([closure.closed for closure in closures])
            among = np.flatnonzero(is_open) if among is None else among[is_open[among]]
        if claim.spec.device_claims:
            among = self._with_enough_devices(claim, overlay, among)
        failed = () if claim.retry is None else claim.retry.failed_nodes
        for shunned in dict.fromkeys((failed, failed[-1:], ())) if failed else ((),):
            for way, allowed in self._choices(request):
                slots = among
                if allowed is not None:
                    slots = np.flatnonzero(allowed) if among is None else among[allowed[among]]
                if spot := self._search(request, way, overlay, slots, veto, shunned):
                    if spot.is_tight and way == ("firm", "own"):
                        stricter = _harmless(veto)
                        return self._search(request, way, overlay, slots, stricter, shunned) or spot
                    return spot
        if terms.short or request.by_kind or self._ledger.settings.revocable_by_default:
            self._blame_guarantees(request)
        if closures:
            self._blame_peers(request, closures)
        return None

    def obstacle(self, request: Request) -> str | None:
        """Why no node may take the claim, whatever is free."""
        spec = request.claim.spec
        if spec.blocked is not None:
            return spec.blocked or "it is blocked"
        if spec.device_claims:
            return self._fitter.solver.obstacle(spec.device_claims, lambda: self._roomy(request))
        return self._plugins.missing if self._plugins.active else None

    def refusal(self, request: Request, spot: Spot, overlay: Overlay | None) -> Blocked | None:
        """By the rules that depend on the claim itself, not only on what it asks for."""
        if has_rules(request.claim.spec):
            for closure in self.peers.closures(request.claim, overlay):
                if closure.closed[spot.node.slot]:
                    return Blocked("peers", closure.rule)
        return self._other_refusal(request, spot, overlay)

    def _other_refusal(
        self, request: Request, spot: Spot, overlay: Overlay | None
    ) -> Blocked | None:
        spec, node = request.claim.spec, spot.node
        if spec.volumes and node.spec.volume_limits:
            residents = (overlay or Overlay(self._ledger, self._quota)).residents(node)
            if driver := node.beyond_volume_limit(spec, residents):
                return Blocked("volumes", driver, needs_node_change=True)
        is_timed = (self._ledger.planned or spot.node.upcoming) and request.ways[0][1] != "any"
        if is_timed and (blocked := self.calendar.refusal(request, spot, overlay)):
            return blocked
        if self._plugins.active:
            seated = overlay.seats.get(spot.node, ()) if overlay else ()
            if plugin := self._plugins.refusal(request.claim, spot.node, seated):
                return Blocked("plugin", plugin)
        return None

    def _with_enough_devices(
        self, claim: ClaimState, overlay: Overlay | None, among: Words | None
    ) -> Words | None:
        enough = self._counts.enough(self._counts.selections(claim))
        if overlay is not None:
            if overlay.seats and overlay.shares_devices_with(claim):
                return among
            enough[[node.slot for node in overlay.rooms]] = True
        if among is not None:
            return among[enough[among]]
        return np.flatnonzero(enough) if np.count_nonzero(enough) <= FEW_NODES else None

    def _choices(self, request: Request) -> Iterable[tuple[Way, Flags | None]]:
        """The ways, each with the nodes that allow it, in order of preference."""
        if request.by_kind is None and not self._ledger.windows:
            return [(way, None) for way in request.ways]
        return self._narrowed_choices(request)

    def _narrowed_choices(self, request: Request) -> Iterator[tuple[Way, Flags | None]]:
        """A claim with no time limit goes in a window's way only if it fits nowhere else."""
        claim, calendar = request.claim, self.calendar
        last_resorts = []
        for way in request.ways:
            has_windows = self._ledger.windows and way[1] != "any"
            clear = calendar.clear_of_windows(claim, way[0] == "firm") if has_windows else None
            for kinds in self._kinds_allowing(request, way):
                yield way, clear if kinds is None else kinds if clear is None else kinds & clear
                if clear is not None:
                    last_resorts.append((way, ~clear if kinds is None else kinds & ~clear))
        if claim.limit_ms is None:
            yield from last_resorts
        else:
            for way, allowed in last_resorts:  # one refusal is enough to name the window
                roomy = allowed & (self._index.copies(request.demand) > 0)
                yield way, roomy & (np.cumsum(roomy) == 1)

    def _kinds_allowing(self, request: Request, way: Way) -> Iterator[Flags | None]:
        """Its guarantee's own nodes first, and of those, the ones that no other needs."""
        if request.by_kind is None:
            yield None
            return
        ranks: dict[tuple[bool, bool], list[int]] = {}
        for kind, (terms, ways) in request.by_kind.items():
            if way in ways:
                rank = (not terms.inside, terms.is_tight) if way[0] == "firm" else (False, False)
                ranks.setdefault(rank, []).append(kind)
        supply = self._quota.guarantees.supply
        for _, kinds in sorted(ranks.items()):
            chosen = np.zeros(len(supply.kinds), np.bool_)
            chosen[kinds] = True
            yield None if len(kinds) == len(request.by_kind) else chosen[supply.kind_of]

    def _blame_guarantees(self, request: Request) -> None:
        """If they kept it from any node, a change elsewhere in the pool may let it in."""
        options = request.by_kind.values() if request.by_kind else [(request.terms, request.ways)]
        found = []
        for terms, ways in options:
            if not any(scope in ("unreserved", "any") for _, scope in ways):
                part = terms.short[0] if terms.short else None
                under = part.under.name if part and part.under else ""
                found.append(Blocked("guarantee", under, part.name if part else ""))
        if found:
            request.block(min(found))  # the order of kinds depends on history

    def _blame_peers(self, request: Request, closures: list[Closure]) -> None:
        """If they kept it from any node with room."""
        roomy = self._index.copies(request.demand) > 0
        for rule, closed, is_local in reversed(closures):
            if (closed & roomy).any():
                request.block(Blocked("peers", rule, needs_node_change=is_local))

    def _roomy(self, request: Request) -> Iterable[Node]:
        spec = replace(request.claim.spec, device_claims=())
        plain = self._fitter.request_without_rules(ClaimState(spec, 0, 0))
        slots = np.flatnonzero(self._index.copies(plain.demand)).tolist()
        nodes = filter(None, map(self._ledger.slots.__getitem__, slots))
        return [node for node in nodes if self._fitter.fit(plain, node)]

    def _search(
        self,
        request: Request,
        way: Way,
        overlay: Overlay | None,
        among: Words | None,
        veto: Veto | None,
        shunned: tuple[str, ...],
    ) -> Spot | None:
        spec, demand = request.claim.spec, request.demand

        def fit(node: Node) -> Spot | Skip | None:
            spot = self._fitter.fit_as(request, way, node, overlay)
            if spot is None:
                is_lasting = request.blocked is NO_ROOM and not (overlay and spec.device_claims)
                is_lasting &= not (spec.gang and spec.gang.apart)
                return None if is_lasting else SKIP
            if blocked := self._other_refusal(request, spot, overlay):
                request.block(blocked)
                return SKIP
            return SKIP if node.name in shunned or (veto and veto(spot)) else spot

        if way[1] == "own":
            demand = replace(
                demand, constraints=replace(demand.constraints, reserved_for=spec.role)
            )
        found: Spot | None
        if among is None:
            found = self._index.first(demand, fit, self._view(spec, way, overlay))
        else:
            found = self._index.first_among(demand, fit, among)
        return found

    def _view(self, spec: Claim, way: Way, overlay: Overlay | None) -> Hashable:
        """Beside the demand, all that a node's refusal can depend on."""
        scope = way[1]
        if scope == "unreserved" and not (spec.host_ports or spec.port_count or spec.device_claims):
            return None
        devices: Hashable = None
        if spec.device_claims:
            if overlay is not None:
                return "unremembered"
            devices = self._fitter.solver.shape(spec.device_claims)
        role = spec.role if scope == "borrowed" else None
        return scope, role, spec.host_ports, spec.port_count, devices


def _harmless(veto: Veto | None) -> Veto:
    return lambda spot: spot.is_tight or (veto is not None and veto(spot))
