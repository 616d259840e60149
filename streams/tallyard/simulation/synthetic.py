"""The standard synthetic workload: 16-PPU nodes, claims of 1 to 16 PPUs, and steady churn."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any

PPU = "alibabacloud.com/ppu"
DEVICES_PER_NODE = 16
SIZES = (1, 2, 4, 8, 16)
SIZE_WEIGHTS = (40, 25, 18, 12, 5)

JsonEvent = dict[str, Any]


def _link(a: int, b: int) -> int:
    return 0 if a == b else 100 if a // 4 == b // 4 else 50 if a // 8 == b // 8 else 10


_LINKS = [[_link(a, b) for b in range(DEVICES_PER_NODE)] for a in range(DEVICES_PER_NODE)]


def ppu_node(number: int, pool: str = "default") -> JsonEvent:
    return {
        "type": "node_up",
        "pool": pool,
        "node": f"node-{number}",
        "resources": {PPU: DEVICES_PER_NODE, "cpu": 192, "memory": "2048Gi"},
        "topology": {PPU: {"links": _LINKS}},
    }


def ppu_claim(name: str, devices: int, role: str = "*", pool: str = "default") -> JsonEvent:
    resources = {PPU: devices, "cpu": 8 * devices or 2, "memory": f"{96 * devices or 8}Gi"}
    return {"type": "claim", "pool": pool, "claim": name, "resources": resources, "role": role}


class Churn:
    """Claims and random releases that keep the devices asked for at `load` of the pool's."""

    def __init__(
        self, nodes: int, seed: int = 0, pool: str = "default", roles: int = 20, load: float = 0.9
    ) -> None:
        self.nodes, self.pool, self.roles = nodes, pool, roles
        self.random = random.Random(seed)
        self.live: list[tuple[str, int]] = []
        """Each claim that has not been released, with its number of devices."""
        self._numbers = count()
        self._room = load * DEVICES_PER_NODE * nodes

    def fill(self) -> list[JsonEvent]:
        return list(self.filling())

    def filling(self) -> Iterator[JsonEvent]:
        """The nodes, then claims up to the load."""
        yield from (ppu_node(number, self.pool) for number in range(self.nodes))
        while self._room > 0:
            yield self._claim()

    def next(self) -> JsonEvent:
        return self._claim() if self._room > 0 else self._release()

    def _claim(self) -> JsonEvent:
        [devices] = self.random.choices(SIZES, SIZE_WEIGHTS)
        name, role = f"claim-{next(self._numbers)}", f"team-{self.random.randrange(self.roles)}"
        self.live.append((name, devices))
        self._room -= devices
        return ppu_claim(name, devices, role, self.pool)

    def _release(self) -> JsonEvent:
        at = self.random.randrange(len(self.live))
        self.live[at], self.live[-1] = self.live[-1], self.live[at]
        name, devices = self.live.pop()
        self._room += devices
        return {"type": "release", "pool": self.pool, "claim": name}
