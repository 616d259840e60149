"""A worker: joins the group, and keeps an owner for each partition that the group gives it."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faust.types import TP

from tallyard.agents.faust_hooks import Delivery, Wanted, WorkerApp
from tallyard.agents.memory import tune_collector
from tallyard.agents.metrics import Metrics
from tallyard.agents.owner import Owner, Terms
from tallyard.agents.recovery import check_partition_count, count_changed
from tallyard.agents.tenure import Tenure
from tallyard.agents.web import serving
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection, KafkaUnavailable
from tallyard.kafka.topics import ensure_topics, group_size, topic_faults
from tallyard.placement import warm_up
from tallyard.web_guard import Guard

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 60
_LEAVE_SECONDS = 5
HAND_OVER_SECONDS = 15
"""How long a worker that is told to end goes on serving, while others load its ledgers."""
_ASK_SECONDS = 2


@dataclass(frozen=True)
class WorkerSettings:
    web_host: str
    web_port: int | None
    partitions: int | None
    replicas: int | None
    session_timeout_ms: int
    snapshot_every: int
    skip_lost_input: bool
    web_token_file: Path | None = None
    web_names: tuple[str, ...] = ()


class Worker:
    def __init__(self, kafka: Connection, settings: WorkerSettings) -> None:
        self._kafka, self._settings = kafka, settings
        self._owners: dict[int, Owner] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._assigned = asyncio.Event()
        self._generation = 0
        self._hurry = asyncio.Event()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.metrics = Metrics(self.tenures)
        self.metrics.assigned.set_function(lambda: len(self._owners))

    def tenures(self) -> dict[int, Tenure]:
        """The partitions that are recovered and being served."""
        return {number: owner.tenure for number, owner in self._owners.items() if owner.tenure}

    def is_ready(self) -> bool:
        return self._assigned.is_set() and len(self.tenures()) == len(self._owners)

    def end(self, error: BaseException | None = None) -> None:
        """The first call asks for a hand-over, and a second cuts it short."""
        if self._ended.done():
            self._hurry.set()
        elif error is None:
            self._ended.set_result(None)
        else:
            self._ended.set_exception(error)

    async def run(self) -> None:
        """Until `end`, or an error that needs an operator."""
        settings = self._settings
        guard = Guard.from_options(settings.web_host, settings.web_token_file, settings.web_names)
        async with serving(guard, settings.web_port, self.metrics, self.is_ready) as url:
            await self._prepare()
            log.info("metrics are at %s/metrics", url)
            self._app = self._build_app()
            self._begin(self._watch_faust())
            self._begin(self._watch_topics())
            self._begin(self._terms.collector.run())
            try:
                with self._kafka.explained():
                    await self._ended
                await self._hand_over()
            finally:
                await self._leave()

    async def _prepare(self) -> None:
        kafka, settings = self._kafka, self._settings
        counts = await ensure_topics(
            kafka, partitions=settings.partitions, replicas=settings.replicas
        )
        count = counts["journal"]
        self.metrics.partitions.set(count)
        await self._check_topics()
        await check_partition_count(kafka, count)
        if settings.partitions not in (None, count):
            log.warning("--partitions is ignored: the topics exist, with %d partitions", count)
        # Before joining, since no partition should wait for the compiler.
        await asyncio.to_thread(warm_up)
        self._terms = Terms(
            kafka,
            count,
            settings.snapshot_every,
            settings.skip_lost_input,
            self.metrics,
            self._assigned,
        )

    async def _check_topics(self) -> None:
        if faults := await topic_faults(self._kafka):
            raise TallyardError(". ".join(faults))

    def _build_app(self) -> WorkerApp:
        app = WorkerApp(self._kafka, self._settings.session_timeout_ms, self._wanted)

        @app.agent(app.inputs())
        async def schedule(deliveries: AsyncIterable[Delivery]) -> None:
            async for delivery in deliveries:
                tenures = self.tenures()
                for fetched in delivery.fetched:
                    if fetched.partition in tenures:
                        tenures[fetched.partition].deliver(fetched)
                delivery.taken.set()

        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_partitions_assigned.connect(self._on_assigned)
        return app

    def _wanted(self) -> Wanted:
        return {
            (kind, number): offset
            for number, tenure in self.tenures().items()
            for kind, offset in tenure.inbox.wanted().items()
        }

    async def _on_revoked(self, *_: object, **__: object) -> None:
        """Owners carry on, since most keep their partitions; fencing stops those that do not."""
        self._assigned.clear()

    async def _on_assigned(self, _: object, /, *signalled: Any, **__: object) -> None:
        places: set[TP] = signalled[0]
        numbers, count = {place.partition for place in places}, self._terms.partitions
        if any(number >= count for number in numbers):
            self.end(count_changed(self._kafka, count, max(numbers) + 1))
        if self._ended.done():
            return
        # After a generation that this worker missed, others may have owned its partitions.
        missed = self._app.consumer_generation_id != self._generation + 1
        self._generation = self._app.consumer_generation_id
        for number in [n for n in self._owners if missed or n not in numbers]:
            self._begin(self._owners.pop(number).stop())
        for number in sorted(numbers - self._owners.keys()):
            self._owners[number] = Owner(self._terms, number)
            self._owners[number].task.add_done_callback(self._end_if_failed)
        self._assigned.set()
        log.info("partitions of this worker: %s", ", ".join(map(str, sorted(numbers))) or "none")

    async def _watch_faust(self) -> None:
        await self._app.start()
        self.end(await self._app.failure())

    async def _watch_topics(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            # Stopping every worker would mend nothing here; the next start refuses.
            with suppress(KafkaUnavailable):
                for fault in await topic_faults(self._kafka):
                    log.error("%s", fault)

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(self._end_if_failed)

    def _end_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self.end(task.exception())

    async def _hand_over(self) -> None:
        """Leaves the group, but serves on until each partition's new owner is ready and fences."""
        if not (self.tenures() and self._assigned.is_set() and await self._members() > 1):
            return
        self._assigned.clear()
        log.info("handing over to the other workers")
        await self._app.leave_group()
        fenced = asyncio.gather(*(owner.serve_until_fenced() for owner in self._owners.values()))
        ends: list[asyncio.Future[Any]] = [fenced]
        ends += map(asyncio.create_task, (self._hurry.wait(), self._until_alone()))
        await asyncio.wait(ends, timeout=HAND_OVER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for waiting in ends:
            waiting.cancel()
        await asyncio.gather(*ends, return_exceptions=True)

    async def _until_alone(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            if not await self._members():
                return

    async def _members(self) -> int:
        """0 if Kafka does not say."""
        with suppress(TallyardError, TimeoutError):
            async with asyncio.timeout(_ASK_SECONDS):
                return await group_size(self._kafka)
        return 0

    async def _leave(self) -> None:
        """Commits what is decided, then leaves the group, so that others take over at once."""
        self._assigned.clear()
        await asyncio.gather(*(owner.stop() for owner in self._owners.values()))
        await asyncio.wait([asyncio.create_task(self._app.stop())], timeout=_LEAVE_SECONDS)
        for task in self._background:
            task.cancel()


async def serve(kafka: Connection, settings: WorkerSettings) -> None:
    tune_collector()
    worker = Worker(kafka, settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.end)
    await worker.run()
