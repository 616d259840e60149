"""A live claim: waiting, in prebind, bound, or revoked and not yet released."""

from tallyard.model.commands import Bind, Grant, Prebind, Revoke
from tallyard.model.events import Claim
from tallyard.model.notes import Hold
from tallyard.model.resources import NOTHING, Resources
from tallyard.model.values import Value


class Retry(Value, frozen=True, kw_only=True):
    failures: int
    failed_nodes: tuple[str, ...]
    """The latest last."""


class ClaimState:
    __slots__ = (
        "__weakref__", "acked", "arrival", "aside", "attempt", "cap", "due", "framework", "grant",
        "hold", "name", "retry", "revoked", "since", "spec",
    )  # fmt: skip

    def __init__(self, spec: Claim, arrival: int, since: int) -> None:
        self.spec = spec
        self.name = spec.claim
        self.arrival = arrival
        self.since = since
        self.framework: str | None = None
        self.attempt = 0
        self.grant: Grant | None = None
        self.acked = False
        self.revoked: Revoke | None = None
        self.due: int | None = None
        """When its prebind times out, its revoke is sent again, or it may be retried."""
        self.retry: Retry | None = None
        self.hold: Hold | None = None
        self.aside: tuple[str, ...] = ()
        self.cap: Resources = NOTHING
        """Its throttle."""

    @property
    def in_prebind(self) -> bool:
        return type(self.grant) is Prebind

    @property
    def bound(self) -> bool:
        return type(self.grant) is Bind

    @property
    def placed(self) -> Grant:
        """The grant of a claim that is known to have one."""
        if self.grant is None:
            raise LookupError(f"claim {self.name!r} is not placed")
        return self.grant


def physical(footprint: Grant | Hold) -> Resources:
    """The part that is not scavenged."""
    return footprint.resources - footprint.scavenged
