"""Claims that are placed together."""

from tallyard.ledger.claim import ClaimState
from tallyard.model.events import Gang


class GangState:
    """It exists from its first member's claim to its last member's end."""

    __slots__ = ("extended_ms", "leaving", "members", "spec", "waiting")

    def __init__(self, spec: Gang) -> None:
        self.spec = spec
        self.members: dict[str, ClaimState] = {}
        """In order of arrival."""
        self.extended_ms: int | None = None
        """The time limit that `extend` set, which later members get too."""
        self.waiting = 0
        self.leaving = 0
        """How many members are revoked and not yet released."""

    @property
    def present(self) -> int:
        return len(self.members) - self.leaving

    @property
    def running(self) -> int:
        """How many members are placed and not revoked."""
        return self.present - self.waiting

    @property
    def is_complete(self) -> bool:
        return self.present >= self.spec.size

    @property
    def spare(self) -> int:
        """How many members of an elastic gang could go without ending it."""
        return max(self.running - self.spec.size, 0)
