"""How a node's devices are wired."""

from tallyard.model.values import Name, Value


class Wiring(Value, frozen=True, kw_only=True):
    """One entry of a node's `topology`."""

    links: tuple[tuple[int | float, ...], ...] | None = None
    text: str | None = None
    numa: tuple[int, ...] = ()
    names: tuple[Name, ...] = ()
    """Stable names (UUID or PCI address), one a device, which claims and health follow."""

    def check(self, devices: int) -> None:
        """Raises ValueError unless this describes exactly so many devices."""
        if self.links is not None and len(self.links) != devices:
            raise ValueError(f"`links` has {len(self.links)} rows for {devices} devices")
