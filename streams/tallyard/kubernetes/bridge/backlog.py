"""What has to be compared with the ledger: supply first, then what runs, then what waits."""

import asyncio
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from tallyard.kubernetes.bridge.outbox import Subject
from tallyard.kubernetes.pods.membership import BUDGET

GROUPS = "groups"
"""Of a pod. They are told before any waiting pod whose rules may name them."""
_KINDS = ("DeviceClass", "Node", "ResourceSlice", "ResourceClaim", BUDGET, GROUPS, "Pod")
_WAITING = len(_KINDS)
_BETWEEN_YIELDS = 250

_Rank = tuple[int, int, str]


class Backlog:
    def __init__(self) -> None:
        self.facts_told = asyncio.Event()
        """Set while nothing but waiting pods is left."""
        self._heap: list[tuple[_Rank, int, Subject]] = []
        self._ranks: dict[Subject, _Rank] = {}
        self._arrivals = count()
        self._filled = asyncio.Event()
        self._filled.set()

    def __len__(self) -> int:
        return len(self._ranks)

    def add(self, kind: str, name: str) -> None:
        self.facts_told.clear()
        self._push((kind, name), (_KINDS.index(kind), 0, ""))

    def add_waiting(self, name: str, priority: int, created: str) -> None:
        self._push(("Pod", name), (_WAITING, -priority, created))

    def _push(self, subject: Subject, rank: _Rank) -> None:
        if subject not in self._ranks or rank < self._ranks[subject]:
            self._ranks[subject] = rank
            heappush(self._heap, (rank, next(self._arrivals), subject))
        self._filled.set()

    async def run(self, compare: Callable[[str, str], None]) -> None:
        while await self._filled.wait():
            for _ in range(_BETWEEN_YIELDS):
                if not self._heap or self._heap[0][0][0] == _WAITING:
                    self.facts_told.set()
                if not self._heap:
                    self._filled.clear()
                    break
                subject = heappop(self._heap)[2]
                if self._ranks.pop(subject, None) is not None:
                    compare(*subject)
            await asyncio.sleep(0)
