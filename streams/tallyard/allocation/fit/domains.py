"""Nodes grouped by the value of a label, for gangs that must or would rather stay together."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.peers import PeerRule

Slots = NDArray[np.int64]
_LABELS_KEPT = 32


def rules_within(members: list[ClaimState]) -> list[tuple[ClaimState, PeerRule]]:
    """The members' `near` rules that another of them could meet."""
    rules = [(member, rule) for member in members for rule in member.spec.near]
    if not rules or len(members) == 1:
        return []
    groups = {group for member in members for group in member.spec.groups}
    return [(member, rule) for member, rule in rules if rule.group in groups]


class Domains:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._codes: dict[str, Slots] = {}
        self._shape_version = ledger.shape_version

    def nodes(self, slots: Slots) -> list[Node]:
        return [node for node in map(self._ledger.slots.__getitem__, slots.tolist()) if node]

    def slots(self, nodes: list[Node]) -> Slots:
        return np.array([node.slot for node in nodes], dtype=np.int64)

    def split(self, slots: Slots, label: str) -> list[Slots]:
        """In order of the label's value. Nodes without the label are left out."""
        codes = self.codes_of(label)[slots]
        order = np.argsort(codes, kind="stable")
        order = order[codes[order] >= 0]
        if not len(order):
            return []
        return np.split(slots[order], np.flatnonzero(np.diff(codes[order])) + 1)

    def allowed(self, members: list[ClaimState], slots: Slots) -> Iterator[Slots]:
        """The parts of `slots` in which the gang could lie: one for each value of `same`.

        Without that it is all of them, after each domain in which members could be near each other.
        """
        gang = members[0].spec.gang
        if gang is None or gang.same is None:
            for label in dict.fromkeys(rule.label for _, rule in rules_within(members)):
                yield from self.split(slots, label) if label else ()
            yield slots
            return
        running = self.running_nodes(members[0])
        for part in self.split(slots, gang.same):
            value = self.nodes(part[:1])[0].spec.labels[gang.same]
            if all(node.spec.labels.get(gang.same, value) == value for node in running):
                yield part

    def running_nodes(self, member: ClaimState) -> list[Node]:
        placed = (other.grant for other in self._ledger.gang_of(member))
        return [self._ledger.nodes[grant.node] for grant in placed if grant]

    def codes_of(self, label: str) -> Slots:
        """By slot, a number for the node's value of the label, or -1."""
        if self._shape_version != self._ledger.shape_version:
            self._shape_version = self._ledger.shape_version
            self._codes.clear()
        if label not in self._codes:
            if len(self._codes) >= _LABELS_KEPT:
                self._codes.clear()
            values = [node.spec.labels.get(label) if node else None for node in self._ledger.slots]
            known = sorted({value for value in values if value is not None})
            numbers: dict[str | None, int] = {value: i for i, value in enumerate(known)}
            self._codes[label] = np.array([numbers.get(v, -1) for v in values], dtype=np.int64)
        return self._codes[label]
