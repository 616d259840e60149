"""What undrained nodes have beyond firm use, which is what guarantees are met from."""

from tallyard.ledger.node import Node
from tallyard.model.resources import Amounts, add_amounts


class OutsideFirm:
    """Counted when it is read, so a pool with no guarantees pays next to nothing for it."""

    def __init__(self) -> None:
        self.changed: dict[Node, None] = {}
        self._counted: dict[Node, Amounts] = {}
        self._total: Amounts = {}

    def total(self) -> Amounts:
        for node in self.changed:
            before = self._counted.get(node)
            after = self._counted[node] = {} if node.drained else _beyond_firm_use(node)
            if after != before:
                add_amounts(self._total, before.items() if before else (), -1)
                add_amounts(self._total, after.items())
        self.changed.clear()
        return self._total

    def forget(self, node: Node) -> None:
        self.changed.pop(node, None)
        add_amounts(self._total, self._counted.pop(node, {}).items(), -1)


def _beyond_firm_use(node: Node) -> Amounts:
    if node.holds or node.yielding or node.unhealthy:
        left = dict(node.usable)
        for claim in node.claims.values():
            if claim.placed.tier == "firm":
                add_amounts(left, claim.placed.resources.items, -1)
    else:
        left = node.room.free
    return {name: amount for name, amount in left.items() if amount > 0}
