"""Where a claim may go, given where the members of groups are: `near`, `apart` and `spread`."""

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyard.allocation.fit.domains import Domains, Slots
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.groups import Placed
from tallyard.ledger.ledger import Ledger
from tallyard.model.constraints import Constraints
from tallyard.model.events import Claim
from tallyard.model.peers import Spread

if TYPE_CHECKING:
    from tallyard.allocation.fit.overlay import Overlay

Flags = NDArray[np.bool_]
_NODE_SETS_KEPT = 256


class Closure(NamedTuple):
    rule: str
    """In words, as in "it must be ..."."""
    closed: Flags
    """By slot."""
    is_local: bool = False
    """Whether each of those nodes stays closed until something changes on it."""


def has_rules(spec: Claim) -> bool:
    """A member of a group is bound by others' `apart`."""
    return bool(spec.groups or spec.apart or spec.near or spec.spread)


def likeness(spec: Claim) -> Hashable:
    """Equal for claims that these rules, and volume limits, treat alike. None if none applies."""
    if not (has_rules(spec) or spec.volumes):
        return None
    volumes = tuple(sorted((spec.volumes or {}).items()))
    return spec.groups, spec.apart, spec.near, spec.spread, volumes


class Peers:
    def __init__(self, ledger: Ledger, domains: Domains) -> None:
        self._ledger = ledger
        self._domains = domains
        self._shape_version = -1
        self._counted: dict[tuple[Constraints, bool], Flags] = {}

    def closures(self, claim: ClaimState, overlay: "Overlay | None" = None) -> list[Closure]:
        """One for each rule that keeps the claim off some node."""
        spec, census = claim.spec, _Census(self._ledger, claim, overlay)
        found = [*self._apart(spec, census), *self._near(spec, census)]
        found += (self._spread(spec, rule, census) for rule in spec.spread)
        return [closure for closure in found if closure.closed.any()]

    def open_to(self, claim: ClaimState, overlay: "Overlay | None" = None) -> Flags:
        closed = np.zeros(len(self._ledger.slots), np.bool_)
        for closure in self.closures(claim, overlay):
            closed |= closure.closed
        return ~closed

    def could_open(self, claim: ClaimState, overlay: "Overlay") -> Flags:
        """The nodes that are open to it, and those that revoking a claim there might open."""
        groups, flags = self._ledger.groups, self.open_to(claim, overlay)
        crowds = [placed for _, placed in groups.opponents(claim.spec)]
        crowds += (groups.members.get(rule.group, {}) for rule in claim.spec.spread)
        flags[[slot for crowd in crowds for other, slot in crowd.items() if other.revocable]] = True
        return flags

    def _apart(self, spec: Claim, census: "_Census") -> Iterator[Closure]:
        crowds = [
            (f"apart from group {rule.group}", rule.label, census.members(rule.group, held=True))
            for rule in spec.apart
        ]
        for group in spec.groups:
            words = f"apart from claims that avoid group {group}"
            crowds += ((words, label, counts) for label, counts in census.avoiders(group))
        for words, label, counts in crowds:
            if counts.any():
                closed = self._in_domain(counts, self._codes(label)) > 0
                yield Closure(words, closed, not (closed & (counts == 0)).any())

    def _near(self, spec: Claim, census: "_Census") -> Iterator[Closure]:
        codes = [self._codes(rule.label) for rule in spec.near]
        counts = [
            self._in_domain(census.members(r.group), c)
            for r, c in zip(spec.near, codes, strict=True)
        ]
        is_first = not any(each.any() for each in counts) and all(
            rule.group in spec.groups for rule in spec.near
        )
        for rule, its_codes, its_counts in zip(spec.near, codes, counts, strict=True):
            yield Closure(
                f"near group {rule.group}", its_codes < 0 if is_first else its_counts == 0
            )

    def _spread(self, spec: Claim, rule: Spread, census: "_Census") -> Closure:
        counted, codes = self._counted_nodes(spec, rule), self._codes(rule.label)
        for each in spec.spread:
            counted = counted & (self._codes(each.label) >= 0)
        counts = self._in_domain(census.members(rule.group) * counted, codes)
        domains = np.count_nonzero(np.bincount(codes[counted]))
        fewest = counts[counted].min() if domains >= rule.min_domains else 0
        skew = counts + (rule.group in spec.groups) - fewest
        words = f"spread evenly with group {rule.group} over {rule.label or 'the nodes'}"
        return Closure(words, (codes < 0) | (skew > rule.max_skew))

    def _counted_nodes(self, spec: Claim, rule: Spread) -> Flags:
        ledger, own = self._ledger, spec.constraints()
        if self._shape_version != ledger.shape_version or len(self._counted) > _NODE_SETS_KEPT:
            self._shape_version, self._counted = ledger.shape_version, {}
        if rule.among is not None:
            own = Constraints(affinity=rule.among, tolerations=own.tolerations)
        if (key := (own, rule.tolerated_only)) not in self._counted:
            flags = (
                node is not None
                and own.selects(node.name, node.spec.labels)
                and (not rule.tolerated_only or own.tolerates(node.spec.taints))
                for node in ledger.slots
            )
            self._counted[key] = np.fromiter(flags, np.bool_, len(ledger.slots))
        return self._counted[key]

    def _codes(self, label: str | None) -> Slots:
        return (
            np.arange(len(self._ledger.slots)) if label is None else self._domains.codes_of(label)
        )

    @staticmethod
    def _in_domain(counts: Slots, codes: Slots) -> Slots:
        """By slot, the sum over its domain; 0 for a node in none."""
        sums = np.bincount(codes + 1, counts, minlength=1).astype(np.int64)
        sums[0] = 0
        return sums[codes + 1]


class _Census:
    """Counts claims by slot, as the overlay has them. On nodes that it supposes empty the placed
    claims still count: a plan should not wait for a peer to end."""

    def __init__(self, ledger: Ledger, claim: ClaimState, overlay: "Overlay | None") -> None:
        self._ledger = ledger
        self._left: list[ClaimState] = []
        self._seated: Placed = {}
        is_future = overlay is not None and overlay.when == "future"
        if overlay is not None:
            leaving = [c for c in ledger.leaving.values() if c.leaving] if is_future else []
            self._left = list(dict.fromkeys((*overlay.gone, *leaving)))
            self._seated = {c: node.slot for node, seats in overlay.seats.items() for c in seats}
        self._holders: Placed = {
            other: ledger.nodes[other.hold.node].slot
            for other in ledger.holding.values()
            if other.hold is not None
            and other is not claim
            and (is_future or not other.hold.soft)
            and not (overlay and other.name in overlay.lifted)
        }

    def members(self, group: str, held: bool = False) -> Slots:
        placed = self._ledger.groups.members.get(group, {})
        return self._count(placed, held, lambda spec: group in spec.groups)

    def avoiders(self, group: str) -> Iterator[tuple[str | None, Slots]]:
        by_label = self._ledger.groups.avoiders.get(group, {})
        coming = (c.spec.apart for c in (*self._seated, *self._holders))
        labels = {*by_label, *(r.label for rules in coming for r in rules if r.group == group)}
        for label in sorted(labels, key=lambda label: label or ""):
            yield label, self._count(by_label.get(label, {}), True, _avoids(group, label))

    def _count(self, placed: Placed, held: bool, counts: Callable[[Claim], bool]) -> Slots:
        slots = list(placed.values())
        slots += (slot for claim, slot in self._seated.items() if counts(claim.spec))
        if held:
            slots += (slot for claim, slot in self._holders.items() if counts(claim.spec))
        found = np.bincount(np.array(slots, np.int64), minlength=len(self._ledger.slots))
        for claim in self._left:
            if claim in placed:
                found[placed[claim]] -= 1
        return found


def _avoids(group: str, label: str | None) -> Callable[[Claim], bool]:
    return lambda spec: any((rule.group, rule.label) == (group, label) for rule in spec.apart)
