"""Finds the best node for one claim."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec.structs import replace

from tallyard.allocation.fitter import Fitter, is_set_aside
from tallyard.allocation.plugins import Plugins
from tallyard.allocation.request import Request, Spot, Way
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.events import Claim
from tallyard.placement.index import SKIP, NodeIndex, Skip

Veto = Callable[[Spot], bool]


class Placer:
    def __init__(self, ledger: Ledger, fitter: Fitter, index: NodeIndex, plugins: Plugins) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._index = index
        self._plugins = plugins
        self._device_epoch = 0

    def notice_devices(self) -> bool:
        """Makes the index forget failures that freed structured devices may have undone."""
        ledger, inventory = self._ledger, self._ledger.inventory
        if not inventory.touched and not inventory.touched_all:
            return False
        for name in inventory.touched:
            if name in ledger.nodes:
                ledger.changes.rows[ledger.nodes[name].slot] = None
        self._device_epoch += inventory.touched_all
        inventory.touched.clear()
        inventory.touched_all = False
        return True

    def find(
        self, request: Request, among: Sequence[Node] | None = None, veto: Veto | None = None
    ) -> Spot | None:
        """After a failure, nodes that have not failed come first, and the latest to fail last."""
        claim = request.claim
        if request.terms.over_limit or self.obstacle(request):
            return None
        if claim.retry is not None:
            failed = claim.retry.failed_nodes
            for shunned in dict.fromkeys((failed, failed[-1:])):
                if spot := self._search(request, among, veto, shunned):
                    return spot
        return self._search(request, among, veto, ())

    def obstacle(self, request: Request) -> str | None:
        """Why no node may take the claim, whatever is free."""
        spec = request.claim.spec
        if spec.blocked is not None:
            return spec.blocked or "it is blocked"
        if spec.device_claims:
            return self._fitter.solver.obstacle(spec.device_claims, lambda: self._roomy(request))
        return self._plugins.missing if self._plugins.active else None

    def allows(self, request: Request, spot: Spot) -> bool:
        """The rules that depend on the claim itself, not only on what it asks for."""
        if spot.node.aside_for is not None and is_set_aside(request.claim, spot):
            return False
        return not self._plugins.active or self._plugins.filter(request.claim, spot.node)

    def _roomy(self, request: Request) -> Iterable[Node]:
        spec = replace(request.claim.spec, device_claims=())
        plain = self._fitter.request_without_rules(type(request.claim)(spec, 0, 0))
        nodes = self._index.rank(plain.demand, [node for node in self._ledger.slots if node])
        return [node for node in nodes if self._fitter.fit(plain, node, node.room)]

    def _search(
        self,
        request: Request,
        among: Sequence[Node] | None,
        veto: Veto | None,
        shunned: tuple[str, ...],
    ) -> Spot | None:
        for way in request.ways:
            if spot := self._search_way(request, way, among, veto, shunned):
                return spot
        return None

    def _search_way(
        self,
        request: Request,
        way: Way,
        among: Sequence[Node] | None,
        veto: Veto | None,
        shunned: tuple[str, ...],
    ) -> Spot | None:
        spec, demand = request.claim.spec, request.demand
        view = self._view(spec, way)

        def fit(node: Node) -> Spot | Skip | None:
            special, request.is_special = request.is_special, False
            spot = self._fitter.fit_as(request, way, node, node.room)
            if spot is None:
                lasting = not request.is_special and view != "unremembered"
                request.is_special |= special
                return None if lasting else SKIP
            if node.name in shunned or not self.allows(request, spot) or (veto and veto(spot)):
                request.is_special = True
                return SKIP
            request.is_special = special
            return spot

        if way[1] == "own":
            demand = replace(
                demand, constraints=replace(demand.constraints, reserved_for=spec.role)
            )
        if among is None:
            found: Spot | None = self._index.first(demand, fit, view)
            return found
        spots = map(fit, self._index.rank(demand, among))
        return next((spot for spot in spots if isinstance(spot, Spot)), None)

    def _view(self, spec: Claim, way: Way) -> Hashable:
        """Beside the demand, all that a node's refusal can depend on."""
        scope = way[1]
        if scope == "unreserved" and not spec.host_ports and not spec.device_claims:
            return None
        devices: Hashable = None
        if spec.device_claims:
            if self._ledger.supposing:
                return "unremembered"
            devices = self._fitter.solver.shape(spec.device_claims), self._device_epoch
        return scope, spec.role if scope == "borrowed" else None, spec.host_ports, devices
