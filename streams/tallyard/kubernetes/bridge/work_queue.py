"""Work on the API server: each pod's in order, and many pods' at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

Task = Callable[[], Awaitable[None]]


class WorkQueue:
    def __init__(self, done: Callable[[str], None]) -> None:
        self.busy: set[str] = set()
        self._done = done
        self._by_pod: dict[str, deque[Task]] = {}
        self._turns: asyncio.Queue[str] = asyncio.Queue()

    def __contains__(self, name: str) -> bool:
        return name in self._by_pod

    def __len__(self) -> int:
        return len(self._by_pod)

    def add(self, name: str, task: Task) -> None:
        if name not in self._by_pod:
            self._by_pod[name] = deque()
            self._turns.put_nowait(name)
        self._by_pod[name].append(task)

    async def work(self) -> None:
        """Run it as many times as tasks may be under way."""
        while True:
            name = await self._turns.get()
            self.busy.add(name)
            while self._by_pod[name]:
                await self._by_pod[name].popleft()()
            self.busy.remove(name)
            del self._by_pod[name]
            self._done(name)
            # A task may have had nothing to wait for, and the Lease must get its turn.
            await asyncio.sleep(0)
