"""Whether a claim is too large for the pool's nodes even when they are empty."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from tallyard.ledger.ledger import Ledger
from tallyard.model.constraints import Constraints
from tallyard.model.events import Claim, is_device_amount
from tallyard.model.quantities import as_number
from tallyard.model.resources import Resources, fits_in
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex

_CONSTRAINTS_KEPT = 1024
NEVER = "it could not run even on an empty pool"


class Sizes:
    def __init__(self, ledger: Ledger, index: NodeIndex) -> None:
        self._ledger = ledger
        self._index = index
        self._shape_version = -1
        self._sizes: dict[tuple[Constraints, str | None], Counter[tuple[Resources, str]]] = {}

    def why_never(self, spec: Claim, demands: Mapping[Demand, int]) -> str | None:
        """With the largest that could run. Drained nodes count, since drains end."""
        same = spec.gang.same if spec.gang else None
        for demand, count in demands.items():
            wanted, sizes = demand.physical, self._of(demand.constraints, same)
            if not sizes:
                label = f"no node that matches has the label {same}"
                return (
                    f"{NEVER}: {label if same else 'no node matches its selector and tolerations'}"
                )
            if spec.port_count:
                least = spec.port_count + wanted.ports.bit_count()
                sizes = Counter({k: n for k, n in sizes.items() if k[0].ports.bit_count() >= least})
                if not sizes:
                    return f"{NEVER}: no node that matches has {least} ports"
            for name, amount in wanted.items:
                if name in self._ledger.listed_devices and not is_device_amount(amount):
                    asked = f"{as_number(amount)} of {name}"
                    return f"{NEVER}: {asked} is neither whole devices nor a part of one"
            if not any(wanted <= size for size, _ in sizes):
                return f"{NEVER}: {_too_large(wanted, [size for size, _ in sizes])}"
            if count > 1 and (most := _most_members(wanted, sizes, spec)) < count:
                where = f" with one value of {same}" if same else ""
                return f"{NEVER}: the nodes{where} hold at most {most} such members, not {count}"
        return None

    def _of(self, constraints: Constraints, same: str | None) -> Counter[tuple[Resources, str]]:
        """How many nodes there are of each size, in each domain."""
        ledger = self._ledger
        if self._shape_version != ledger.shape_version or len(self._sizes) > _CONSTRAINTS_KEPT:
            self._shape_version, self._sizes = ledger.shape_version, {}
        if (constraints, same) not in self._sizes:
            slots = np.flatnonzero(self._index.admitted(constraints)).tolist()
            specs = (node.spec for node in map(ledger.slots.__getitem__, slots) if node)
            self._sizes[constraints, same] = Counter(
                (spec.resources, spec.labels[same] if same else "")
                for spec in specs
                if same is None or same in spec.labels
            )
        return self._sizes[constraints, same]


def _too_large(wanted: Resources, sizes: list[Resources]) -> str:
    for name, amount in wanted.items:
        if not (most := max(size.amounts.get(name, 0) for size in sizes)):
            return f"no node that matches has any {name}"
        if most < amount:
            return f"the largest node that matches has {as_number(most)} {name}"
    roomy = [size for size in sizes if fits_in(wanted.items, size.amounts)]
    if roomy:
        return "no node that is large enough lists its ports"
    parts = [[min(size.amounts.get(n, 0), amount) for n, amount in wanted.items] for size in sizes]
    nearest = max(
        parts, key=lambda p: (sum(a / w for a, (_, w) in zip(p, wanted.items, strict=True)), p)
    )
    largest = (f"{as_number(a)} {name}" for a, name in zip(nearest, wanted.amounts, strict=True))
    return f"the nearest that a node could hold is {', '.join(largest)}"


def _most_members(wanted: Resources, sizes: Counter[tuple[Resources, str]], spec: Claim) -> int:
    most = 1 if spec.gang and spec.gang.apart else 1 << 30
    by_domain: Counter[str] = Counter()
    for (size, domain), nodes in sizes.items():
        fitting = (size.amounts.get(name, 0) // amount for name, amount in wanted.items)
        by_domain[domain] += nodes * min((most, *fitting))
    return max(by_domain.values())
