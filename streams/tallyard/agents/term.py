"""One unbroken stretch of owning a partition: from the end of recovery to a stop or a doubt.

One task decides and another commits, so the engine works on while a transaction is in flight.
Rounds that are decided meanwhile share the next transaction.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tallyard.agents.accepted_loss import AcceptedLoss
from tallyard.agents.intake import Feeds, Intake
from tallyard.agents.memory import Collector
from tallyard.agents.metrics import Metrics
from tallyard.agents.pools import Output, Pools
from tallyard.agents.quarantine import Quarantine
from tallyard.agents.recovery import Recovery, Resumption
from tallyard.agents.runner import Runner
from tallyard.agents.snapshots import Snapshots
from tallyard.agents.transactions import Outbox, Transactions
from tallyard.formats.journal_topic import Checkpoint, Snapshot
from tallyard.kafka.connection import Connection, KafkaUnavailable
from tallyard.kafka.network.fetcher import Fault
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import INPUT_TOPICS
from tallyard.model.values import excerpt

SLICE_EVENTS = 500
"""After so many events, other partitions get their turn."""
MOST_UNCOMMITTED_BYTES = 4 << 20
DEAF_SECONDS = 2.0
"""Once a fault has kept input away so long, timers stop: no ack or report could have come."""
STALL_SECONDS = 10.0
"""What has held a partition up so long is reported."""
_IDLE_SECONDS = 1.0
_PROBE_SECONDS = 0.2


@dataclass(frozen=True)
class Context:
    """What all the partitions of one worker share."""

    kafka: Connection
    partitions: int
    snapshot_every: int
    accepted_loss: AcceptedLoss
    output: Output
    metrics: Metrics
    feeds: Feeds
    assigned: asyncio.Event
    """Clear while the group rebalances."""
    collector: Collector = field(default_factory=Collector)


class Term:
    def __init__(
        self,
        context: Context,
        partition: int,
        recovery: Recovery,
        resumption: Resumption,
        transactions: Transactions,
        quarantine: Quarantine,
    ) -> None:
        kafka, count = context.kafka, context.partitions
        self._to_decide, self._to_commit = asyncio.Event(), asyncio.Event()
        self.intake = Intake(
            kafka, partition, count, context.feeds, resumption, self._to_decide.set
        )
        self.inbox = self.intake.inbox
        self._pools = Pools(
            self.intake.schemas, kafka, partition, count, quarantine, context.output
        )
        self._pools.resume(recovery.ledgers.values(), resumption.positions.held, _now())
        self._snapshots = Snapshots(kafka, partition, context.snapshot_every, recovery.replayed)
        self._partition, self._partitions = partition, count
        self._transactions, self._metrics = transactions, context.metrics
        self._accepted_loss = context.accepted_loss
        self._runner, self._tasks = Runner(), asyncio.TaskGroup()
        self._stopping = self._expects_heir = False
        self._told: dict[str, int] = {}
        self._told_at = 0.0
        self._committing_since: float | None = None
        self._starved_since: float | None = None
        self._paused_at: int | None = None

    def ledgers(self) -> dict[str, Ledger]:
        """They may be a transaction ahead of the journal."""
        return {pool: engine.ledger for pool, engine in list(self._pools.engines.items())}

    @property
    def unsaved_work(self) -> int:
        return self._snapshots.work

    def is_changing(self, pool: str) -> bool:
        return self._runner.busy_since is not None and pool == self._pools.deciding

    def set_aside(self) -> dict[str, str]:
        return self._pools.set_aside()

    def stalls(self) -> Iterator[Fault]:
        yield from (faults := self.intake.faults(STALL_SECONDS))
        now = time.monotonic()
        if not faults and (seconds := now - (self._starved_since or now)) > STALL_SECONDS:
            yield Fault("broker", f"input that Kafka shows has not come for {seconds:.0f} s")
        if (seconds := now - (self._committing_since or now)) > STALL_SECONDS:
            yield Fault("commit", f"Kafka has not taken a transaction for {seconds:.0f} s")
        if (seconds := now - (self._runner.busy_since or now)) > STALL_SECONDS:
            pool = excerpt(self._pools.deciding)
            yield Fault("long_round", f"a round of pool {pool} has run for {seconds:.0f} s")
        for pool, reason in self.set_aside().items():
            yield Fault("set_aside", f"pool {excerpt(pool)} is set aside: {reason}")

    def stop(self) -> None:
        """Makes `run` return once what has been decided is committed."""
        self._stopping = True
        self._to_commit.set()

    def watch_for_heir(self) -> None:
        """Commits even with nothing to say, since only a commit tells that it has been fenced."""
        self._expects_heir, self._transactions.may_renew = True, False
        self._to_commit.set()

    async def run(self) -> None:
        """An error in either task cancels the other before it can commit anything more."""
        try:
            self.intake.start()
            async with self._tasks:
                self._tasks.create_task(self._decide())
                await self._commit_until_stopped()
                raise _Stopped
        except BaseExceptionGroup as group:
            if not isinstance(group.exceptions[0], _Stopped):
                raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            self.intake.close()
            self._runner.close()
            self._snapshots.close()

    async def _decide(self) -> None:
        while not self._stopping:
            self._to_decide.clear()
            if self.intake.doubt:
                raise KafkaUnavailable(self.intake.doubt)
            if self._pools.outbox.size > MOST_UNCOMMITTED_BYTES:
                await _wait(self._to_decide, _IDLE_SECONDS)
                continue
            now, due = self._clock(), self._pools.next_due()
            messages = self.inbox.take(SLICE_EVENTS, time.monotonic())
            is_starved = not messages and self.inbox.is_blocked
            self._starved_since = (self._starved_since or time.monotonic()) if is_starved else None
            if not messages and (due is None or due > now):
                await _wait(self._to_decide, self._seconds_to_rest(due))
                continue
            await self._runner.run(partial(self._pools.decide, messages, now))
            self._to_commit.set()
            # A transaction needs many turns of the loop; sleep(0) would give it only one.
            await asyncio.sleep(0.001 if len(messages) == SLICE_EVENTS else 0)

    def _clock(self) -> int:
        """While input is kept away, it moves once a second, and no such step counts as uptime."""
        now, paused_at = _now(), self._paused_at
        if self.intake.faults(DEAF_SECONDS):
            if paused_at is not None and 0 <= now - paused_at < 1000 * _IDLE_SECONDS:
                return paused_at
            self._paused_at = now
        elif paused_at is None:
            return now
        else:
            self._paused_at = None
        self._pools.discount_pause()
        return now

    def _seconds_to_rest(self, due: int | None) -> float:
        # Capped, so that a step of the wall clock is noticed.
        most = _PROBE_SECONDS if self.inbox.is_holding else _IDLE_SECONDS
        return most if due is None or self._paused_at else min(most, due / 1000 - time.time())

    async def _commit_until_stopped(self) -> None:
        while True:
            await _wait(self._to_commit, _PROBE_SECONDS if self._expects_heir else _IDLE_SECONDS)
            await self._runner.until_idle()
            self._to_commit.clear()
            stopping = self._stopping
            await self._commit(stopping)
            if stopping:
                return

    async def _commit(self, last: bool) -> None:
        # Nothing is awaited until the commit: outbox, offsets and snapshot are of one moment.
        outbox, began = self._pools.outbox, time.monotonic()
        self._snapshots.work += outbox.rounds + outbox.events + outbox.commands.total()
        saving = not (last or self._expects_heir) and self._begin_snapshot()
        for_group = self._untold() if last or began >= self._told_at + _IDLE_SECONDS else {}
        if not (outbox or saving or for_group or self.intake.has_advanced or self._expects_heir):
            return
        self._pools.outbox = Outbox()
        self._to_decide.set()
        offsets, ids, gaps = self.intake.advance()
        checkpoint = Checkpoint(self._partitions, offsets, ids, gaps, self.set_aside(), outbox.held)
        snapshot = self._snapshot() if saving else None
        self._committing_since = began
        written = await self._transactions.commit(outbox, checkpoint, for_group)
        self._committing_since = None
        self._accepted_loss.recorded.add(self._partition)
        self._metrics.committed(outbox, time.monotonic() - began)
        if for_group:
            self._told, self._told_at = self._told | for_group, began
        if snapshot:
            end = written["journal", self._partition].stop
            self._tasks.create_task(self._save(snapshot._replace(journal_offset=end)))
        if saved := written.get(("snapshots", self._partition)):
            self._metrics.saved(self._partition)
            self._tasks.create_task(self._snapshots.drop_old(saved.start))

    def _untold(self) -> dict[str, int]:
        """Kafka would not take an offset of a topic that is gone, so faulty lanes are left out."""
        lanes = (self.inbox.lanes[kind] for kind in INPUT_TOPICS)
        return {
            lane.kind: lane.next_offset
            for lane in lanes
            if lane.next_offset != self._told.get(lane.kind) and not lane.is_faulty
        }

    def _begin_snapshot(self) -> bool:
        ledgers = (engine.ledger for engine in self._pools.engines.values())
        return self._snapshots.is_due(ledgers) and self._snapshots.begin(self.ledgers())

    def _snapshot(self) -> Snapshot:
        """All but the ledgers and the journal's offset."""
        offsets, ids = dict(self.intake.offsets), dict(self.intake.topic_ids)
        held = [one for waiting in self._pools.held.values() for one in waiting]
        return Snapshot(0, offsets, {}, ids, self.set_aside(), held)

    async def _save(self, snapshot: Snapshot) -> None:
        chunks = await self._snapshots.finish(snapshot)
        self._pools.outbox.add(("snapshots", self._partition), None, chunks)
        self._to_commit.set()


class _Stopped(Exception):
    """Ends the other tasks of the group."""


def _now() -> int:
    return int(time.time() * 1000)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
