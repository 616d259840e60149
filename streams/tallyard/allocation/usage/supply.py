"""From an estimator's predicted peak to a node's supply, within bounds that hold for any."""

from collections.abc import Iterator

from tallyard.allocation.usage.reports import Account, Reading
from tallyard.ledger.node import Node
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.resources import NOTHING, Resources
from tallyard.oversubscription import Estimator, Sample

STEADY_MS = 7_200_000
"""After so long at the same use, at least half of what is idle is supplied."""
BAND = 64
"""Supply follows its estimate only when they differ by more than this part of what is held."""


class Supplier:
    def __init__(self, setting: Oversubscription, estimator: Estimator | None) -> None:
        self.estimator = estimator
        self._resources = setting.covered() if setting.estimates else ("cpu",)
        self._from_all = setting.source == "all"
        self._horizon_ms = setting.horizon_ms

    def learn(self, node: Node, account: Account) -> None:
        """Called with each believed report."""
        for resource in self._resources:
            uses, held = {}, 0
            for reading, holds, used in self._owners(node, account, resource):
                uses[str(reading.grant)] = used
                held += holds
            before = account.sampled.get(resource, {})
            if not uses.items() <= before.items() or resource not in account.steady_since:
                account.steady_since[resource] = account.measured
            capacity = node.spec.resources.amounts.get(resource, 0)
            if self.estimator is not None and uses and capacity:
                used, shift = sum(uses.values()), _shift(before, uses)
                sample = Sample(node.name, resource, account.measured, capacity, held, used, shift)
                account.headroom[resource] = max(0, int(self.estimator.predict(sample)) - used)
            if uses:
                account.sampled[resource] = uses

    def supply(self, node: Node, account: Account | None, may_rise: bool) -> Resources:
        if account is None or not account.fresh or self.estimator is None:
            return NOTHING
        amounts = {}
        for resource in self._resources:
            present = node.supply.amounts.get(resource, 0)
            amount = self._amount(node, account, resource, present)
            amounts[resource] = amount if may_rise else min(amount, present)
        return node.supply if amounts == node.supply.amounts else Resources.of(amounts)

    def _amount(self, node: Node, account: Account, resource: str, present: int) -> int:
        held = used = unproven = 0
        for reading, holds, uses in self._owners(node, account, resource):
            held += holds
            used += uses
            # A claim that has just started is idle only because it is not yet at work.
            if (to_go := reading.since + self._horizon_ms - account.measured) > 0 and holds > uses:
                unproven += (holds - uses) * to_go // self._horizon_ms
        idle = min(held, node.spec.resources.amounts.get(resource, 0)) - used
        if idle <= 0 or resource in node.room.banks:
            return 0
        band = held // BAND
        # With at least a band to spare, small changes in use never force supply down.
        estimate = idle - unproven - max(band, account.headroom.get(resource, idle))
        steady_for = account.measured - account.steady_since.get(resource, account.measured)
        least = (idle + 1) // 2 if steady_for >= STEADY_MS else 0
        estimate = max(estimate, least)
        return present if least <= present <= idle and abs(estimate - present) <= band else estimate

    def _owners(
        self, node: Node, account: Account, resource: str
    ) -> Iterator[tuple[Reading, int, int]]:
        """What each holds and uses. One that is not measured is taken to use all that it holds."""
        for claim, reading in account.staying(node):
            grant = claim.placed
            if grant.tier != "scavenged" and (claim.spec.throttleable or self._from_all):
                used = reading.used.amounts.get(resource)
                if used is not None:
                    yield reading, grant.resources.amounts.get(resource, 0), used


def _shift(before: dict[str, int], after: dict[str, int]) -> int:
    if before.keys() == after.keys():
        return 0
    came = sum(used for grant, used in after.items() if grant not in before)
    return came - sum(used for grant, used in before.items() if grant not in after)
