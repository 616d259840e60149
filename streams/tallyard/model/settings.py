"""A pool's settings and their defaults."""

from typing import Literal

import msgspec

from tallyard.model.oversubscription import Oversubscription
from tallyard.model.values import Tier, Value

Placement = Literal["fragmentation", "binpack", "spread"]
DeviceScore = Literal["sum", "ring"]
Backfill = Literal["shortest", "arrival"]


class Settings(Value, frozen=True, kw_only=True):
    placement: Placement = "fragmentation"
    weights: dict[str, int | float] = msgspec.field(default_factory=dict)
    device_counts: dict[str, tuple[int | float, ...]] = msgspec.field(
        default_factory=lambda: {"alibabacloud.com/ppu": (1, 2, 4, 8, 16)}
    )
    device_score: DeviceScore = "sum"
    revocable_by_default: bool = False
    prebind_timeout_ms: int = 30_000
    retry_ms: int = 1000
    offer_timeout_ms: int = 60_000
    grace_ms: int = 30_000
    starvation_ms: int = 600_000
    usage_stale_ms: int = 300_000
    node_timeout_ms: int = 0
    """A node silent for so long is down; 0 turns this off."""
    oversubscription: Oversubscription = Oversubscription()
    plugins: tuple[str, ...] = ()
    stuck_ms: int = 600_000
    min_run_ms: int = 0
    fairness_half_life_ms: int = 0
    declared_roles_only: bool = False
    backfill: Backfill = "shortest"
    """The order in which a role's claims pass one of its own that starves."""

    def sure_tier(self, asked: Tier | None) -> Tier | None:
        """None if it is firm only where a guarantee or reservation covers it."""
        return asked or (None if self.revocable_by_default else "firm")
