"""Runs rounds on a thread, so that a long one holds up no commit, heartbeat or other partition.

Several such threads run at once, so whatever the engine keeps for the whole process must bear that.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Thread
from time import monotonic

SHORT_SECONDS = 0.25
"""The event loop waits so long for the thread. Two threads that take turns are slower than one."""


class Runner:
    def __init__(self) -> None:
        self.busy_since: float | None = None
        """It stays set after an error, since what the job left must not be committed."""
        self._idle = asyncio.Event()
        self._jobs: SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = SimpleQueue()
        self._thread: Thread | None = None

    async def run(self, job: Callable[[], None]) -> None:
        if self._thread is None:
            # A daemon, so that a round that never ends cannot keep the process from ending.
            self._thread = Thread(target=self._work, name="rounds", daemon=True)
            self._thread.start()
        done, self.busy_since = Future[None](), monotonic()
        self._idle.clear()
        self._jobs.put((job, done))
        if not wait([done], SHORT_SECONDS).done:
            await asyncio.wrap_future(done)
        done.result()
        self.busy_since = None
        self._idle.set()

    async def until_idle(self) -> None:
        while self.busy_since is not None:
            await self._idle.wait()

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while taken := self._jobs.get():
            job, done = taken
            if done.set_running_or_notify_cancel():
                try:
                    done.set_result(job())
                except Exception as error:
                    done.set_exception(error)
