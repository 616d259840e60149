"""The counters that one device pool's devices draw on, as the partitions of a card do."""

from tallyard.model.device_values import parse_quantity
from tallyard.model.structured import DeviceSlice

CounterId = tuple[str, str, str]
"""Slice, counter set and counter."""


class Counters:
    """Of the newest generation's slices. A device draws on its own slice's set, if that has one of
    the name, and otherwise on the pool's."""

    def __init__(self, pieces: list[DeviceSlice]) -> None:
        self.totals: dict[CounterId, int] = {}
        self.draws: dict[str, dict[CounterId, int]] = {}
        """By device name."""
        self.unknown: set[str] = set()
        """Devices that cannot be counted: a counter is missing, or a slice of the pool is."""
        owners: dict[str, list[str]] = {}
        for piece in pieces:
            for group, counters in piece.counters.items():
                owners.setdefault(group, []).append(piece.name)
                for name, amount in counters.items():
                    self.totals[piece.name, group, name] = parse_quantity(amount)
        for piece in pieces:
            is_complete = len(pieces) == piece.slice_count
            for device in piece.devices:
                for group, counters in device.counters.items():
                    homes = [piece.name] if group in piece.counters else owners.get(group, [])
                    if len(homes) != 1 or not (is_complete or group in piece.counters):
                        self.unknown.add(device.name)
                        continue
                    for name, amount in counters.items():
                        if (counter := (homes[0], group, name)) in self.totals:
                            self.draws.setdefault(device.name, {})[counter] = parse_quantity(amount)
                        else:
                            self.unknown.add(device.name)
