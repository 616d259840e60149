"""One unbroken stretch of owning a partition: from the end of recovery to a stop or a doubt.

One task decides and another commits, so the engine works on while a transaction is in flight.
Rounds that are decided meanwhile share the next transaction.
"""

import asyncio
import time
from contextlib import suppress

from tallyard.agents.inbox import Fetched, Inbox
from tallyard.agents.metrics import Metrics
from tallyard.agents.pools import Pools
from tallyard.agents.snapshots import Snapshots
from tallyard.agents.transactions import Outbox, Transactions
from tallyard.formats.journal_topic import Checkpoint
from tallyard.kafka.connection import KafkaUnavailable
from tallyard.ledger.ledger import Ledger

SLICE_EVENTS = 500
"""After so many events, other partitions get their turn."""
MOST_UNCOMMITTED_BYTES = 4 << 20
DEAF_SECONDS = 3.0
"""With no word from the broker for so long, timers stop: no ack or report could have come."""
_CHORE_SECONDS = 1.0
_PROBE_SECONDS = 0.2


class Tenure:
    def __init__(
        self,
        partition: int,
        partitions: int,
        inbox: Inbox,
        pools: Pools,
        transactions: Transactions,
        snapshots: Snapshots,
        metrics: Metrics,
    ) -> None:
        self.inbox = inbox
        self._partition, self._partitions = partition, partitions
        self._pools, self._transactions = pools, transactions
        self._snapshots, self._metrics = snapshots, metrics
        self._to_decide, self._to_commit = asyncio.Event(), asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._stopping = self._input_moved = self._expects_heir = False
        self._told: dict[str, int] = {}
        self._told_at = self._silence = 0.0

    def ledgers(self) -> dict[str, Ledger]:
        """They may be a transaction ahead of the journal."""
        return {pool: engine.ledger for pool, engine in self._pools.engines.items()}

    @property
    def unsaved_work(self) -> int:
        return self._snapshots.work

    def deliver(self, fetched: Fetched) -> None:
        if fetched.end < 0:
            self._input_moved = True
        else:
            self.inbox.add(fetched)
        self._silence = 0.0
        self._to_decide.set()

    def stop(self) -> None:
        """Makes `run` return once what has been decided is committed."""
        self._stopping = True
        self._to_commit.set()

    def watch_for_heir(self) -> None:
        """Commits even with nothing to say, since only a commit tells that it has been fenced."""
        self._expects_heir = True
        self._to_commit.set()

    async def run(self) -> None:
        """An error in either task cancels the other before it can commit anything more."""
        try:
            async with self._tasks:
                self._tasks.create_task(self._decide())
                await self._commit_until_stopped()
                raise _Stopped
        except BaseExceptionGroup as group:
            if not isinstance(group.exceptions[0], _Stopped):
                raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            self._snapshots.close()

    async def _decide(self) -> None:
        while not self._stopping:
            self._to_decide.clear()
            if self._input_moved:
                raise KafkaUnavailable("an input topic no longer has the next offset")
            if self._silence >= DEAF_SECONDS:
                self._pools.discount_pause()
                await self._to_decide.wait()
                continue
            if self._pools.outbox.size > MOST_UNCOMMITTED_BYTES:
                await self._rest(_CHORE_SECONDS)
                continue
            now = time.time()
            messages = self.inbox.take(SLICE_EVENTS, now)
            self._pools.decide(messages, int(now * 1000))
            if self._pools.outbox.messages:
                self._to_commit.set()
            if len(messages) == SLICE_EVENTS:
                # A transaction needs many turns of the loop; sleep(0) would give it only one.
                await asyncio.sleep(0.001)
            elif messages:
                await asyncio.sleep(0)
            else:
                await self._rest(self._seconds_to_next_timer())

    async def _rest(self, seconds: float) -> None:
        """Only waiting counts as silence, so that a long round does not look like an outage."""
        await _wait(self._to_decide, seconds)
        if not self._to_decide.is_set():
            self._silence += max(0.0, seconds)

    def _seconds_to_next_timer(self) -> float:
        due = self._pools.next_due()
        times = [when for when in (self.inbox.held_until, due and due / 1000) if when is not None]
        # Capped, so that a step of the wall clock is noticed.
        return min([_CHORE_SECONDS, *(when - time.time() for when in times)])

    async def _commit_until_stopped(self) -> None:
        while True:
            await _wait(self._to_commit, _PROBE_SECONDS if self._expects_heir else _CHORE_SECONDS)
            self._to_commit.clear()
            stopping = self._stopping
            await self._commit(stopping)
            if stopping:
                return

    async def _commit(self, last: bool) -> None:
        # Nothing is awaited until the commit: outbox, offsets and snapshot are of one moment.
        outbox, offsets = self._pools.outbox, self.inbox.offsets()
        self._snapshots.work += outbox.rounds + outbox.events + outbox.commands.total()
        saving = not (last or self._expects_heir) and self._begin_snapshot()
        began = time.monotonic()
        tell_group = offsets != self._told and (last or began >= self._told_at + _CHORE_SECONDS)
        if not (outbox.messages or saving or tell_group or self._expects_heir):
            return
        self._pools.outbox = Outbox()
        self._to_decide.set()
        checkpoint = Checkpoint(self._partitions, offsets)
        written = await self._transactions.commit(outbox, checkpoint, tell_group)
        self._metrics.committed(outbox, time.monotonic() - began)
        if tell_group:
            self._told, self._told_at = offsets, began
        if saving:
            self._tasks.create_task(self._save(written["journal", self._partition].stop, offsets))
        if saved := written.get(("snapshots", self._partition)):
            self._metrics.saved(self._partition)
            self._tasks.create_task(self._snapshots.drop_old(saved.start))

    def _begin_snapshot(self) -> bool:
        ledgers = (engine.ledger for engine in self._pools.engines.values())
        return self._snapshots.is_due(ledgers) and self._snapshots.begin(self.ledgers())

    async def _save(self, journal_offset: int, offsets: dict[str, int]) -> None:
        chunks = await self._snapshots.finish(journal_offset, offsets)
        self._pools.outbox.add(("snapshots", self._partition), None, chunks)
        self._to_commit.set()


class _Stopped(Exception):
    """Ends the other tasks of the group."""


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
