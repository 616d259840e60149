"""What has changed since the policies last looked, so that their work follows change, not size.

Nothing here is state: it is empty between rounds, and is in no snapshot. Dicts stand in for
sets because their order does not depend on hashing.
"""

from typing import Literal, NamedTuple

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.commands import Grant, Offer


class Duty(NamedTuple):
    """A command that an event has made necessary."""

    kind: Literal["ended", "evict", "failed", "acked"]
    claim: ClaimState
    grant: Grant
    reason: str = ""


class Changes:
    def __init__(self) -> None:
        self.rows: dict[int, None] = {}
        """Slots whose node changed in any way. The placement index drains this and `specs`."""
        self.specs: dict[int, None] = {}
        self.roles: dict[Role, None] = {}
        """Roles whose use or quota changed, without their ancestors."""
        self.eased: dict[Role, None] = {}
        """Roles whose use fell."""
        self.borrowed: dict[Node, None] = {}
        """Nodes with a new claim that could be revoked."""
        self.freed: dict[Node, None] = {}
        """Nodes on which more may fit, now or once revoked claims have gone."""
        self.queue: dict[ClaimState, None] = {}
        """Claims that began to wait, or that may have stopped."""
        self.duties: list[Duty] = []
        self.ousted: list[tuple[ClaimState, str, tuple[str, int] | None]] = []
        """Claims yet to be adopted that a later event evicts: why and, if so, from which device."""
        self.void_offers: dict[str, tuple[Offer, str]] = {}
        """Offers that an event ended, with the reason for their `rescind`."""
        self.touched: dict[Node, None] = {}
        """Nodes on which anything changed in this round."""
        self.reshaped: dict[Node, None] = {}
        """Nodes that came, went or changed by a node event in this round."""
        self.fresh_gangs: dict[str, list[Node]] = {}
        """Gangs that began prebind in this round, with their nodes. They are no victims in it."""
        self.policy = False
        """Whether this round set a role, a pool setting, or a role's first reservation."""
        self.frameworks = False
        """Whether a framework may want offers of any node that it did not want before."""

    def clear_round(self) -> None:
        self.touched.clear()
        self.reshaped.clear()
        self.fresh_gangs.clear()
        self.policy = self.frameworks = False
