"""What another package implements to estimate supply or to correct pressure.

Amounts are whole thousandths of a resource's unit, and times are milliseconds. Answers must
follow from the arguments and from saved state alone, or rounds cannot be decided again.
See docs/plugins.md.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from tallyard.model.oversubscription import Oversubscription

__all__ = [
    "Cap",
    "ClaimLoad",
    "Controller",
    "Estimator",
    "Evict",
    "NodeLoad",
    "Oversubscription",
    "Sample",
]

ESTIMATOR_GROUP = "tallyard.estimators"
CONTROLLER_GROUP = "tallyard.controllers"


class Sample(NamedTuple):
    """What one report says of the claims whose idle part of one resource may be scavenged."""

    node: str
    resource: str
    time: int
    """Never lower than in the node's last sample."""
    capacity: int
    held: int
    used: int
    shift: int
    """How much of the change in `used` is due to claims that came or went."""


class Estimator(Protocol):
    """Its entry point is called with the pool's `Oversubscription`, and returns one."""

    def predict(self, sample: Sample) -> int:
        """Learns from the sample, and returns the coming peak of `used`."""

    def forget(self, node: str) -> None:
        """The node is gone. It may never have had a sample."""

    def save(self) -> bytes:
        """All that it has learned, for a snapshot."""

    def load(self, saved: bytes) -> None:
        """Called before any sample, with what `save` gave, perhaps under other settings."""


class ClaimLoad(NamedTuple):
    """A bound claim that is not revoked."""

    name: str
    scavenged: bool
    throttleable: bool
    priority: int
    gang: str | None
    used: Mapping[str, int]
    cap: int | None
    """Its present cap on CPU."""
    demand: int
    """The CPU that it would probably use with no cap."""
    starved_ms: int
    """How long reports have found it throttled to nothing."""


class NodeLoad(NamedTuple):
    """A node just after a report. Use by revoked claims is left out: it counts as freed."""

    node: str
    capacity: Mapping[str, int]
    system: Mapping[str, int]
    claims: tuple[ClaimLoad, ...]
    """The oldest first."""
    calm_ms: int
    """How long ago a report last showed CPU to be short."""
    relapsed: bool = False
    """Whether that shortage began soon after an earlier one's caps were lifted."""


class Cap(NamedTuple):
    """Caps a scavenged or throttleable claim's CPU; None lifts the cap."""

    claim: str
    cpu: int | None


class Evict(NamedTuple):
    """Revokes a scavenged claim, and with it its gang."""

    claim: str


class Controller(Protocol):
    """Its entry point is called with the pool's `Oversubscription`. It keeps no state."""

    def correct(self, load: NodeLoad) -> Iterable[Cap | Evict]:
        """Corrections that a claim's tier does not allow are ignored."""
