"""Sets of ports as bit masks: port n is bit n."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from tallyard.model.values import Text, Value, excerpt

MAX_PORT = 65535
_ANY_ADDRESS = ("", "0.0.0.0")


def port_mask(ranges: object) -> int:
    if not isinstance(ranges, list | tuple):
        raise ValueError(f"{excerpt(ranges)} is not a list of ranges such as [[31000, 32000]]")
    for pair in ranges:
        is_pair = isinstance(pair, list | tuple) and [type(end) for end in pair] == [int, int]
        if not is_pair or not 0 <= pair[0] <= pair[1] <= MAX_PORT:
            raise ValueError(f"{excerpt(pair)} is not a range [low, high] within 0 to {MAX_PORT}")
    mask, covered = 0, -1
    for low, high in sorted(map(tuple, ranges)):
        if high > covered:
            mask |= ((1 << (high - low + 1)) - 1) << low
            covered = high
    return mask


def port_ranges(mask: int) -> list[list[int]]:
    return [[run.start(), run.end() - 1] for run in re.finditer("1+", bin(mask)[:1:-1])]


def lowest_port(mask: int) -> int | None:
    return (mask & -mask).bit_length() - 1 if mask else None


def lowest_ports(mask: int, count: int) -> int:
    """The mask of the `count` lowest, or of all if there are fewer."""
    rest = mask
    for _ in range(count):
        rest &= rest - 1
    return mask ^ rest


class HostPort(Value, frozen=True, kw_only=True):
    """A Kubernetes host port. Nodes need not list it; two claims on a node may not clash."""

    port: Annotated[int, Meta(ge=1, le=MAX_PORT)]
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    address: Text = ""

    def clashes_with(self, other: "HostPort") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address
            or self.address in _ANY_ADDRESS
            or other.address in _ANY_ADDRESS
        )
