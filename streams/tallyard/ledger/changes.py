"""What has changed since the policies last looked, so that their work follows change, not size.

Nothing here is state: it is empty between rounds, and is in no snapshot. Dicts stand in for
sets because their order does not depend on hashing.
"""

from typing import Literal, NamedTuple, TypeVar

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.job import JobState, Task
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.commands import Grant, Offer

MOST_UNREAD = 16_384

_Key = TypeVar("_Key")


class Duty(NamedTuple):
    """A command that an event has made necessary."""

    kind: Literal["ended", "evict", "failed", "acked"]
    claim: ClaimState
    grant: Grant
    reason: str = ""


class Reader(dict[_Key, None]):
    """What one cache has yet to catch up with. The cache clears it."""

    __slots__ = ("is_lost",)

    def __init__(self) -> None:
        self.is_lost = True
        """Whether it must start afresh: it has not begun, or has fallen too far behind."""


class Feed(dict[_Key, None]):
    """Changed things, for several caches that each catch up in their own time."""

    __slots__ = ("readers",)

    def __init__(self) -> None:
        self.readers: list[Reader[_Key]] = []

    def follow(self) -> Reader[_Key]:
        self.readers.append(Reader())
        return self.readers[-1]

    def flush(self) -> None:
        for reader in self.readers:
            if not reader.is_lost:
                reader.update(self)
                if len(reader) > MOST_UNREAD:
                    reader.is_lost = True
                    reader.clear()
        self.clear()


class Changes:
    def __init__(self) -> None:
        self.rows: Feed[int] = Feed()
        """Slots whose node changed in any way."""
        self.specs: dict[int, None] = {}
        """Slots whose node came, went or was announced anew. The placement index drains this."""
        self.roles: Feed[Role] = Feed()
        """Roles whose use or quota changed, without their ancestors."""
        self.charged: dict[Role, None] = {}
        """Roles whose use changed in this round, without their ancestors."""
        self.queue: dict[ClaimState, None] = {}
        """Claims that began to wait, or that may have stopped."""
        self.duties: list[Duty] = []
        self.tasks: dict[Task, None] = {}
        self.jobs: dict[JobState, None] = {}
        """Tasks and jobs that may have to end, to be queued again, or to be let in."""
        self.evicted_adoptions: list[tuple[ClaimState, str, tuple[str, int] | None]] = []
        """Claims yet to be adopted that a later event evicts: why and, if so, from which device."""
        self.void_offers: dict[str, tuple[Offer, str]] = {}
        """Offers that an event ended, with the reason for their `rescind`."""
        self.touched: dict[Node, None] = {}
        """Nodes on which anything changed in this round."""
        self.reshaped: dict[Node, None] = {}
        """Nodes that came, went or changed by a node event in this round."""
        self.reported: dict[str, None] = {}
        """Nodes of which a usage report was taken."""
        self.doubted: dict[str, None] = {}
        """Nodes whose last report has gone stale or is doubtful."""
        self.oversubscription = False
        """Whether that setting changed."""
        self.past_use = False
        """Whether every role's remembered use has changed."""
        self.policy = False
        """Whether this round set a role, a pool setting, or a role's first reservation."""
        self.frameworks = False
        """Whether a framework may want offers of any node that it did not want before."""

    def forget_readers(self) -> None:
        self.rows.readers.clear()
        self.roles.readers.clear()

    def clear_round(self) -> None:
        if len(self.roles) > MOST_UNREAD:
            self.roles.flush()
        self.touched.clear()
        self.reshaped.clear()
        self.charged.clear()
        self.policy = self.frameworks = False
