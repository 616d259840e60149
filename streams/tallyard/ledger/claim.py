"""A live claim: waiting, in prebind, bound, or revoked and not yet released."""

from tallyard.ledger.job import Task
from tallyard.model.commands import Bind, Grant, Prebind, Revoke
from tallyard.model.events import Claim, Release
from tallyard.model.notes import Hold, Plan
from tallyard.model.resources import NOTHING, Resources
from tallyard.model.values import Value


class Retry(Value, frozen=True, kw_only=True):
    failures: int
    failed_nodes: tuple[str, ...]
    """The latest last."""


class ClaimState:
    __slots__ = (
        "__weakref__", "ack_by", "acked", "arrival", "attempt", "cap", "framework", "grant",
        "guess_ms", "hold", "limit_ms", "name", "plan", "resend_at", "retry", "retry_at", "revoked",
        "since", "spec", "stuck", "task",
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
        self.ack_by: int | None = None
        """When its prebind times out, on the ledger's `uptime` clock."""
        self.resend_at: int | None = None
        """When its revoke is sent again."""
        self.retry_at: int | None = None
        """When it may be tried again, after a failure."""
        self.retry: Retry | None = None
        self.hold: Hold | None = None
        self.plan: Plan | None = None
        self.limit_ms = spec.max_run_ms
        """Its time limit: its own, its role's when it came, or what `extend` set."""
        self.guess_ms: int | None = None
        """Its predicted run time."""
        self.stuck = False
        self.cap: Resources = NOTHING
        """Its throttle."""
        self.task: Task | None = None

    def is_ended_by(self, release: Release) -> bool:
        return release.attempt is None or (
            self.grant is not None and release.attempt == self.attempt
        )

    @property
    def held(self) -> bool:
        """Whether its job keeps it out of the queue."""
        return self.task is not None and self.task.held

    @property
    def in_prebind(self) -> bool:
        return type(self.grant) is Prebind

    @property
    def bound(self) -> bool:
        return type(self.grant) is Bind

    @property
    def leaving(self) -> bool:
        """Whether it is revoked, and its release is still waited for."""
        return self.revoked is not None and not self.stuck

    @property
    def revocable(self) -> bool:
        """Whether it holds lent resources, and could be revoked for another claim."""
        grant = self.grant
        if grant is None or grant.tier == "firm" or self.revoked:
            return False
        return grant.resources is not grant.scavenged or bool(grant.allocations)

    @property
    def placed(self) -> Grant:
        """The grant of a claim that is known to have one."""
        if self.grant is None:
            raise LookupError(f"claim {self.name!r} is not placed")
        return self.grant


def physical(footprint: Grant | Hold) -> Resources:
    """The part that is not scavenged."""
    return footprint.resources - footprint.scavenged
