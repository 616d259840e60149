"""What a claim or gang asks for, summed up. Those with equal needs fare alike."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.gangs import gang_tiers
from tallyard.allocation.fit.peers import likeness
from tallyard.allocation.fit.structured.counts import DeviceCounts, Selections
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.ledger.run_times import expected_run
from tallyard.model.resources import Resources, is_device_name
from tallyard.model.values import Tier
from tallyard.placement.demand import Demand


class Shape(NamedTuple):
    """Of one member."""

    demand: Demand
    least: Resources
    """Its physical amounts, and the structured devices that it must take at least."""
    special: Hashable
    """What it needs beyond amounts: ports, best links or structured devices. None if nothing."""
    is_exact: bool
    peers: Hashable = None
    """Its groups, its rules about groups, and its volumes. None if it has none."""
    port_count: int = 0
    """Ports are seldom what is short, so these alone do not make it special."""
    selections: Selections = ()


class Needs(NamedTuple):
    role: Role
    tiers: tuple[Tier | None, ...]
    shape: Shape
    """Of a mixed gang, the shape that makes up most of it."""
    members: int
    """How many have that shape."""
    others: frozenset[tuple[Shape, int]]
    total: Resources
    same: str | None
    priority: int
    expected_ms: int | None
    limit_ms: int | None
    may_revoke: bool = True
    apart: bool = False


class NeedsReader:
    def __init__(self, ledger: Ledger, fitter: Fitter, counts: DeviceCounts) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._counts = counts

    def of(self, members: list[ClaimState]) -> Needs:
        """Raises `Unsolvable` if a device class is missing."""
        ledger, head = self._ledger, members[0]
        spec, grace_ms = head.spec, ledger.settings.grace_ms
        role, tiers = ledger.roles[spec.role], gang_tiers(ledger, head)
        same = spec.gang.same if spec.gang else None
        apart = spec.gang is not None and spec.gang.apart
        if len(members) == 1:
            shape, run = self.shape(head), expected_run(head, grace_ms)
            return Needs(
                role, tiers, shape, 1, frozenset(), shape.least, same, spec.priority, run,
                head.limit_ms, spec.may_revoke, apart,
            )  # fmt: skip
        shapes = Counter(map(self.shape, members))
        total: Counter[str] = Counter()
        for shape, count in shapes.items():
            total.update({name: amount * count for name, amount in shape.least.items})
        main = max(shapes, key=lambda shape: self._bulk(shape) * shapes[shape])
        runs = (expected_run(member, grace_ms) for member in members)
        limits = [member.limit_ms for member in members]
        return Needs(
            role,
            tiers,
            main,
            shapes.pop(main),
            frozenset(shapes.items()),
            Resources.of(total),
            same,
            spec.priority,
            min((run for run in runs if run is not None), default=None),
            None if None in limits else min(filter(None, limits)),
            all(member.spec.may_revoke for member in members),
            apart,
        )

    def shapes(self, members: list[ClaimState]) -> dict[ClaimState, Shape]:
        """Read afresh: since they were filed, another claim may have closed a shared device."""
        return {member: self.shape(member) for member in members}

    def shape(self, claim: ClaimState) -> Shape:
        spec = claim.spec
        demand = self._fitter.demand(spec)
        wanted = demand.physical
        if not (spec.device_claims or spec.host_ports or wanted.ports or spec.links == "best"):
            return Shape(demand, wanted, None, True, likeness(spec), spec.port_count)
        listed, is_picky = self._ledger.listed_devices, spec.links == "best"
        linked = tuple(item for item in wanted.items if is_picky and item[0] in listed)
        devices, is_exact = self._counts.least(claim)
        special = (
            wanted.ports,
            spec.host_ports,
            linked,
            self._fitter.solver.shape(spec.device_claims),
        )
        least = wanted + Resources.of(devices)
        selections = self._counts.selections(claim)
        further = (*special, spec.port_count) if any(special) else None
        return Shape(demand, least, further, is_exact, likeness(spec), spec.port_count, selections)

    def _bulk(self, shape: Shape) -> int:
        """Devices first. It must not depend on the pool's totals, which change while it waits."""
        amounts = shape.least.amounts
        plain = shape.demand.physical.amounts
        devices = (a for name, a in amounts.items() if is_device_name(name) or name not in plain)
        return (sum(devices) << 64) + amounts.get("cpu", 0)
