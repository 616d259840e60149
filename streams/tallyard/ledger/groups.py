"""Where each group's placed members are, who keeps apart from them, and the groups' budgets."""

from collections.abc import Iterator

from tallyard.ledger.claim import ClaimState
from tallyard.model.events import Claim
from tallyard.model.peers import Budget

Placed = dict[ClaimState, int]
"""Claims, each with the slot of its node."""


class Groups:
    def __init__(self) -> None:
        self.members: dict[str, Placed] = {}
        self.avoiders: dict[str, dict[str | None, Placed]] = {}
        """By group and label, the placed claims that have such an `apart` rule."""
        self.budgets: dict[str, Budget] = {}

    def add(self, claim: ClaimState, slot: int) -> None:
        for group in claim.spec.groups:
            self.members.setdefault(group, {})[claim] = slot
        for rule in claim.spec.apart:
            self.avoiders.setdefault(rule.group, {}).setdefault(rule.label, {})[claim] = slot

    def remove(self, claim: ClaimState) -> None:
        for group in dict.fromkeys(claim.spec.groups):
            del self.members[group][claim]
            if not self.members[group]:
                del self.members[group]
        for rule in dict.fromkeys(claim.spec.apart):
            by_label = self.avoiders[rule.group]
            del by_label[rule.label][claim]
            if not by_label[rule.label]:
                del by_label[rule.label]
            if not by_label:
                del self.avoiders[rule.group]

    def set_budget(self, event: Budget) -> None:
        self.budgets.pop(event.group, None)
        if not event.gone:
            self.budgets[event.group] = event

    def opponents(self, spec: Claim) -> Iterator[tuple[str | None, Placed]]:
        """The claims that must not share a domain with this one, by the domain's label."""
        for rule in spec.apart:
            yield rule.label, self.members.get(rule.group, {})
        for group in spec.groups:
            yield from self.avoiders.get(group, {}).items()
