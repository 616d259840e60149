"""What the pool has learned of the sizes of its claims, for the `fragmentation` policy."""

from tallyard.model.events import Claim


class ClaimSizes:
    def observe(self, claim: Claim) -> None:
        """Called once for each new claim, as its event is applied."""

    def save(self) -> bytes:
        return b""

    def load(self, saved: bytes) -> None:
        pass
