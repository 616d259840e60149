"""Owns one partition: takes it over, serves it, and after any doubt takes it over again."""

import asyncio
import logging
import time
from collections.abc import Iterator

from tallyard.agents.quarantine import EngineFault, Quarantine
from tallyard.agents.recovery import InputLost, Recovery, TopicGone
from tallyard.agents.term import Context, Term
from tallyard.agents.transactions import Transactions
from tallyard.cancelling import keep_cancelling
from tallyard.formats.confluent import RegistryUnavailable
from tallyard.kafka.connection import KafkaUnavailable
from tallyard.kafka.network.fetcher import Fault

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
"""Longer than a heartbeat: a fenced worker learns that it was evicted before it tries again."""
_LOST_INPUT_RETRY_SECONDS = 30.0
_LAST_COMMIT_SECONDS = 5


class Owner:
    """While the worker `is_starting`, lost input ends it. Later it stays, to say what is wrong."""

    def __init__(self, context: Context, partition: int, is_starting: bool = False) -> None:
        self.term: Term | None = None
        """None until recovery has ended."""
        self._context, self._partition, self._is_starting = context, partition, is_starting
        self._quarantine = Quarantine()
        self._stopping = False
        self._trouble = Fault("recovering", "recovering")
        self.task = asyncio.create_task(self._run())
        """Fails only with an error that trying again cannot mend."""

    def stalls(self) -> Iterator[Fault]:
        return self.term.stalls() if self.term else iter([self._trouble])

    async def stop(self) -> None:
        self._stopping = True
        if self.term:
            self.term.stop()
            await asyncio.wait([self.task], timeout=_LAST_COMMIT_SECONDS)
        keep_cancelling(self.task)
        await asyncio.wait([self.task])

    async def serve_until_fenced(self) -> None:
        """After that, it takes the partition over no more."""
        self._stopping = True
        if self.term:
            self.term.watch_for_heir()
        else:
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        while not self._stopping:
            try:
                return await self._take_over_and_serve()
            except InputLost as error:
                if self._is_starting:
                    raise
                log.error("%s", error)
                self._trouble, pause = Fault("lost_input", str(error)), _LOST_INPUT_RETRY_SECONDS
            except (KafkaUnavailable, RegistryUnavailable, EngineFault) as error:
                if self._stopping:
                    break
                is_ours = isinstance(error, EngineFault)
                text = "partition %d: %s; recovering from the journal"
                log.warning(text, self._partition, error, exc_info=is_ours)
                self._context.metrics.doubts.inc()
                self._trouble = Fault("recovering", f"recovering, since {error}")
                if isinstance(error, TopicGone):
                    self._trouble = Fault("topic_missing", str(error))
                pause = 0 if is_ours else RETRY_SECONDS
            # Out here, the error's traceback no longer keeps the dropped ledgers alive.
            await asyncio.sleep(pause)
        return None

    async def _take_over_and_serve(self) -> None:
        context, partition = self._context, self._partition
        await context.assigned.wait()
        began = time.monotonic()
        recovery = Recovery(context.kafka, partition, context.partitions, context.output.topics)
        try:
            await recovery.load_snapshot()
            context.collector.spare(recovery.ledgers.values())
            await recovery.catch_up()
            await context.assigned.wait()
            if self._stopping:
                return
            async with Transactions(context.kafka, partition) as transactions:
                # That has fenced the last owner, so the journal is whole up to a new message.
                marker = await transactions.mark(context.partitions)
                resumption = await recovery.finish(marker, context.accepted_loss)
                self.term = Term(
                    context, partition, recovery, resumption, transactions, self._quarantine
                )
                self._is_starting = False
                self._report(recovery, time.monotonic() - began)
                await self.term.run()
        finally:
            ledgers = self.term.ledgers() if self.term else recovery.ledgers
            context.collector.dropped(ledgers.values())
            self.term = None

    def _report(self, recovery: Recovery, seconds: float) -> None:
        self._context.metrics.recovered(self._partition, seconds, recovery.snapshot_ms)
        log.info(
            "partition %d: recovered %d pools in %.2f s, replaying %d messages",
            self._partition,
            len(recovery.ledgers),
            seconds,
            recovery.replayed,
        )
