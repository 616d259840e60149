"""From an estimator's predicted peak to a node's supply, within bounds that hold for any."""

from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.usage.reports import Account
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.resources import NOTHING, Resources

STEADY_MS = 7_200_000
"""After so long at the same use, at least half of what is idle is supplied."""
BAND = 64
"""Supply follows its estimate only when they differ by more than this part of what is held."""


def supply_of(ledger: Ledger, node: Node, may_rise: bool) -> Resources:
    account, setting = ledger.usage.accounts.get(node.name), ledger.settings.oversubscription
    if account is None or not account.fresh or ledger.usage.estimator is None:
        return NOTHING
    amounts = {}
    for resource in setting.covered():
        present = node.supply.amounts.get(resource, 0)
        amount = _amount(node, account, setting, resource, present)
        amounts[resource] = amount if may_rise else min(amount, present)
    return node.supply if amounts == node.supply.amounts else Resources.of(amounts)


def _amount(
    node: Node, account: Account, setting: Oversubscription, resource: str, present: int
) -> int:
    held = used = unproven = 0
    for reading, holds, uses in account.owners(node, resource, setting):
        held += holds
        used += uses
        # A claim that has just started is idle only because it is not yet at work.
        if (to_go := reading.since + setting.horizon_ms - account.measured) > 0 and holds > uses:
            unproven += (holds - uses) * to_go // setting.horizon_ms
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
