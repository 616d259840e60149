"""Owns one partition: takes it over, serves it, and after any doubt takes it over again."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from tallyard.agents.memory import Collector
from tallyard.agents.metrics import Metrics
from tallyard.agents.pools import EngineFault, Pools, Quarantine
from tallyard.agents.recovery import Recovery
from tallyard.agents.snapshots import Snapshots
from tallyard.agents.tenure import Tenure
from tallyard.agents.transactions import Outbox, Transactions
from tallyard.formats.confluent import RegistryUnavailable
from tallyard.formats.journal_topic import Checkpoint
from tallyard.kafka.connection import Connection, KafkaUnavailable

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
"""Longer than a heartbeat: a fenced worker learns that it was evicted before it tries again."""
_BLAMELESS_RETRY_SECONDS = 30.0
"""A partition that cannot go on leaves the processor to those that can."""
_LAST_COMMIT_SECONDS = 5
_CANCEL_SECONDS = 2.0


@dataclass(frozen=True)
class Terms:
    """What all the owners in one worker share."""

    kafka: Connection
    partitions: int
    snapshot_every: int
    skip_lost_input: bool
    metrics: Metrics
    assigned: asyncio.Event
    """Clear while the group rebalances."""
    collector: Collector = field(default_factory=Collector)


class Owner:
    def __init__(self, terms: Terms, partition: int) -> None:
        self.tenure: Tenure | None = None
        """None until recovery has ended."""
        self._terms, self._partition = terms, partition
        self._quarantine = Quarantine()
        self._stopping = False
        self.task = asyncio.create_task(self._run())
        """Fails only with an error that trying again cannot mend."""

    async def stop(self) -> None:
        self._stopping = True
        if self.tenure:
            self.tenure.stop()
            await asyncio.wait([self.task], timeout=_LAST_COMMIT_SECONDS)
        # A cancel can be lost inside a Kafka call, and the owner would then serve for ever.
        while self.task.cancel():
            await asyncio.wait([self.task], timeout=_CANCEL_SECONDS)

    async def serve_until_fenced(self) -> None:
        """After that, it takes the partition over no more."""
        self._stopping = True
        if self.tenure:
            self.tenure.watch_for_heir()
        else:
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        while not self._stopping:
            try:
                await self._take_over_and_serve()
            except (KafkaUnavailable, RegistryUnavailable, EngineFault) as error:
                if self._stopping:
                    return
                log.warning(
                    "partition %d: %s; recovering from the journal",
                    self._partition,
                    error,
                    exc_info=isinstance(error, EngineFault),
                )
                self._terms.metrics.doubts.inc()
                stuck = isinstance(error, EngineFault) and not error.blamed
            else:
                return
            # Out here, the error's traceback no longer keeps the dropped ledgers alive.
            await asyncio.sleep(_BLAMELESS_RETRY_SECONDS if stuck else RETRY_SECONDS)

    async def _take_over_and_serve(self) -> None:
        terms, partition = self._terms, self._partition
        kafka, count = terms.kafka, terms.partitions
        await terms.assigned.wait()
        began, recovery = time.monotonic(), Recovery(kafka, partition, count)
        try:
            await recovery.load_snapshot()
            terms.collector.spare(recovery.ledgers.values())
            await recovery.catch_up()
            await terms.assigned.wait()
            if self._stopping:
                return
            async with Transactions(kafka, partition) as transactions:
                # That has fenced the last owner, so the journal is whole up to a new message.
                written = await transactions.commit(Outbox(), Checkpoint(count, {}))
                inbox = await recovery.finish(written["journal", partition], terms.skip_lost_input)
                pools = Pools(kafka, partition, count, recovery.ledgers.values(), self._quarantine)
                snapshots = Snapshots(kafka, partition, terms.snapshot_every, recovery.replayed)
                self._report(recovery, time.monotonic() - began)
                self.tenure = Tenure(
                    partition, count, inbox, pools, transactions, snapshots, terms.metrics
                )
                await self.tenure.run()
        finally:
            ledgers = self.tenure.ledgers() if self.tenure else recovery.ledgers
            terms.collector.dropped(ledgers.values())
            self.tenure = None

    def _report(self, recovery: Recovery, seconds: float) -> None:
        self._terms.metrics.recovered(self._partition, seconds, recovery.snapshot_ms)
        log.info(
            "partition %d: recovered %d pools in %.2f s, replaying %d messages",
            self._partition,
            len(recovery.ledgers),
            seconds,
            recovery.replayed,
        )
