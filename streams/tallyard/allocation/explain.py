"""Takes a waiting claim through the engine's own tests, node by node. It changes nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.request import Request
from tallyard.allocation.phases.round import Round
from tallyard.allocation.scheduler import Scheduler
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.resources import fits_in
from tallyard.placement.devices import choose_devices

TESTS = (
    "drained", "selector", "taint", "size", "health", "free", "ports", "supply", "devices",
    "links", "structured", "limit", "guarantee", "reservation", "peers", "volumes",
    "window", "set_aside",
    "plugin", "fits",
)  # fmt: skip
"""In the order in which they are made."""

_NODES_TRIED = 16


class Failure(NamedTuple):
    test: str
    subject: str = ""
    """The resource, taint, role or plug-in that it is about."""


class Clearing(NamedTuple):
    """Were these claims gone, it would fit on this node, quota aside."""

    node: Node
    claims: list[ClaimState]


class Examiner:
    def __init__(self, ledger: Ledger, claim: ClaimState) -> None:
        self.scheduler = Scheduler(Round(ledger))
        self._ledger, self._claim = ledger, claim
        self._fitter = self.scheduler.fitter
        self._overlay = Overlay(ledger, self.scheduler.quota, ledger.gang_of(claim))
        self._plain = self._fitter.request_without_rules(claim)
        physical = self._plain.demand.physical
        devices = {name for node in ledger.nodes.values() for name in node.room.banks}
        self._wanted = sorted(physical.items, key=lambda item: item[0] not in devices)

    def failures(self) -> dict[Failure, list[Node]]:
        """Each node under the first test that it fails, or under `fits`."""
        found: dict[Failure, list[Node]] = {}
        request = self._fitter.request(self._claim, taken=self._overlay.taken)
        for _, node in sorted(self._ledger.nodes.items()):
            failure = self._for_good(node) or self._for_now(node) or self._by_rule(request, node)
            found.setdefault(failure, []).append(node)
        return dict(sorted(found.items(), key=lambda item: (TESTS.index(item[0].test), item[0])))

    def node_if_lent(self) -> Node | None:
        spot = self.scheduler.placer.find(self._fitter.request(self._claim, tier="lent"))
        return spot.node if spot else None

    def least_clearing(self, only_borrowers: bool = False) -> Clearing | None:
        """Few claims, on one of the nodes that lack least; not always the very fewest."""
        nodes = [node for node in self._ledger.slots if node and not self._for_good(node)]
        if only_borrowers:
            nodes = [node for node in nodes if self._could_yield(node)]
        nodes.sort(key=self._lack)
        found = filter(None, (self._clear(node, only_borrowers) for node in nodes[:_NODES_TRIED]))
        return min(found, key=lambda clearing: len(clearing.claims), default=None)

    def obstacles(self, node: Node) -> Iterator[Failure]:
        """All that would keep the claim off the node even if it were empty."""
        constraints, size = self._plain.demand.constraints, node.spec.resources
        if node.drained:
            yield Failure("drained")
        if not constraints.selects(node.name, node.spec.labels):
            yield Failure("selector")
        for taint in node.spec.taints:
            if not constraints.tolerates((taint,)):
                yield Failure("taint", f"{taint.key}{'=' * bool(taint.value)}{taint.value}")
        yield from (Failure("size", n) for n, a in self._wanted if a > size.amounts.get(n, 0))
        if self._plain.demand.physical.ports & ~size.ports:
            yield Failure("size", "ports")
        for name, amount in self._wanted:
            if node.usable.get(name, 0) < amount <= size.amounts.get(name, 0):
                yield Failure("health", name)

    def _for_good(self, node: Node) -> Failure | None:
        return next(self.obstacles(node), None)

    def _for_now(self, node: Node) -> Failure | None:
        demand, room, spec = self._plain.demand, self._overlay.room(node), self._claim.spec
        for name, amount in self._wanted:
            if amount > room.free.get(name, 0):
                return Failure("free", name)
        taken = (port for other in node.claims.values() for port in other.spec.host_ports)
        if demand.physical.ports & ~room.ports or (
            spec.host_ports and any(p.clashes_with(mine) for p in taken for mine in spec.host_ports)
        ):
            return Failure("ports")
        for name, amount in demand.scavenged.items:
            if amount > room.scavengeable.get(name, 0):
                return Failure("supply", name)
        score = self._ledger.settings.device_score
        for name, amount in self._wanted:
            if (bank := room.banks.get(name)) and not choose_devices(
                bank, amount, spec.links, score
            ):
                any_set = choose_devices(bank, amount, "prefer", score)
                return Failure("links" if any_set else "devices", name)
        if self._fitter.fit(self._plain, node, self._overlay) is None:
            return Failure("structured" if spec.device_claims else "ports")
        return None

    def _by_rule(self, request: Request, node: Node) -> Failure:
        if request.terms.over_limit:
            return Failure("limit", request.terms.over_limit[0].name)
        spot = self._fitter.fit(request, node, self._overlay)
        if spot is None:
            ways = self._fitter.terms_on(request, node)[1]
            by_pool = not any(scope == "unreserved" for _, scope in ways)
            return Failure("guarantee" if by_pool or not node.spec.reservations else "reservation")
        if blocked := self.scheduler.placer.refusal(request, spot, self._overlay):
            return Failure(
                "set_aside" if blocked.cause == "plan" else blocked.cause, blocked.subject
            )
        return Failure("fits")

    def _could_yield(self, node: Node) -> bool:
        free = node.room.free
        return fits_in(((n, a - free.get(n, 0)) for n, a in self._wanted), node.lent)

    def _lack(self, node: Node) -> list[int]:
        return [max(0, amount - node.room.free.get(name, 0)) for name, amount in self._wanted]

    def _clear(self, node: Node, only_borrowers: bool) -> Clearing | None:
        claims = [c for c in node.claims.values() if not only_borrowers or c.placed.tier != "firm"]
        claims.sort(key=lambda c: [c.spec.resources.amounts.get(n, 0) for n, _ in self._wanted])
        if not self._fits_without(node, claims):
            return None
        for claim in list(claims):  # The smallest are spared first, so that few remain.
            rest = [other for other in claims if other is not claim]
            if self._fits_without(node, rest):
                claims = rest
        return Clearing(node, claims) if claims else None

    def _fits_without(self, node: Node, gone: list[ClaimState]) -> bool:
        overlay = Overlay(self._ledger, self.scheduler.quota, [self._claim])
        for claim in gone:
            overlay.remove(claim)
        return self._fitter.fit(self._plain, node, overlay) is not None
