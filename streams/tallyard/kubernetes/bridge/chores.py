"""Work on the API server: each pod's in order, and many pods' at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

Chore = Callable[[], Awaitable[None]]


class Chores:
    def __init__(self, done: Callable[[str], None]) -> None:
        self.busy: set[str] = set()
        self._done = done
        self._by_pod: dict[str, deque[Chore]] = {}
        self._turns: asyncio.Queue[str] = asyncio.Queue()

    def __contains__(self, name: str) -> bool:
        return name in self._by_pod

    def add(self, name: str, chore: Chore) -> None:
        if name not in self._by_pod:
            self._by_pod[name] = deque()
            self._turns.put_nowait(name)
        self._by_pod[name].append(chore)

    async def work(self) -> None:
        """Run it as many times as chores may be under way."""
        while True:
            name = await self._turns.get()
            self.busy.add(name)
            while self._by_pod[name]:
                await self._by_pod[name].popleft()()
            self.busy.remove(name)
            del self._by_pod[name]
            self._done(name)
            # A chore may have had nothing to wait for, and the Lease must get its turn.
            await asyncio.sleep(0)
