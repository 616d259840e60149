"""A worker: joins the group, and keeps an owner for each partition that the group gives it."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faust.types import TP

from tallyard.agents.accepted_loss import AcceptedLoss
from tallyard.agents.faust_hooks import WorkerApp
from tallyard.agents.intake import deliver
from tallyard.agents.memory import tune_collector
from tallyard.agents.metrics import Metrics, Stall
from tallyard.agents.owner import Owner
from tallyard.agents.pools import Output
from tallyard.agents.term import Context, Term
from tallyard.agents.web import serving
from tallyard.errors import TallyardError
from tallyard.formats.signatures import read_signing_key
from tallyard.kafka.connection import Connection, KafkaUnavailable, retried
from tallyard.kafka.network.fetcher import News
from tallyard.kafka.reader import pool_partitions
from tallyard.kafka.topics import (
    JSON_COMMANDS,
    ensure_optional_topics,
    ensure_topics,
    existing_topics,
    group_size,
    topic_faults,
)
from tallyard.kafka.writer_schemas import publish_ours
from tallyard.model.events import INPUT_TOPICS
from tallyard.placement import warm_up
from tallyard.web_guard import Guard

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 60
_LEAVE_SECONDS = 5
HAND_OVER_SECONDS = 15
"""How long a worker goes on serving a partition that it has lost, while another loads it."""
_ASK_SECONDS = 2
_HEAR_SECONDS = 0.2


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
    json_commands: bool = False
    signing_key: Path | None = None


class Worker:
    def __init__(self, kafka: Connection, settings: WorkerSettings) -> None:
        self._kafka, self._settings = kafka, settings
        self._owners: dict[int, Owner] = {}
        self._leaving: set[Owner] = set()
        self._background: set[asyncio.Task[None]] = set()
        self._assigned = asyncio.Event()
        self._generation = 0
        self._heard_at = 0.0
        self._hurry = asyncio.Event()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.metrics = Metrics(self.terms, self.stalls)
        self.metrics.assigned.set_function(lambda: len(self._owners))

    def terms(self) -> dict[int, Term]:
        """The partitions that are recovered and being served."""
        return {number: owner.term for number, owner in self._owners.items() if owner.term}

    def stalls(self) -> list[Stall]:
        """What keeps pools of this worker from making progress."""
        owners = sorted(self._owners.items())
        return [Stall(number, *fault) for number, owner in owners for fault in owner.stalls()]

    def why_not_ready(self, in_detail: bool = True) -> list[str]:
        stalls = self.stalls()
        found = [f"partition {x.partition}: {x.text if in_detail else x.cause}" for x in stalls]
        return found if self._assigned.is_set() else ["joining or leaving the group", *found]

    def is_ready(self) -> bool:
        return not self.why_not_ready()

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
        async with serving(guard, settings.web_port, self.metrics, self.why_not_ready) as url:
            await self._prepare()
            log.info("metrics are at %s/metrics", url)
            self._begin(self._watch_faust())
            self._begin(self._watch_topics())
            self._begin(self._log_stalls())
            self._begin(self._context.collector.run())
            try:
                with self._kafka.explained():
                    await self._ended
                await self._hand_over()
            finally:
                await self._leave()

    async def _prepare(self) -> None:
        kafka, settings = self._kafka, self._settings
        key = read_signing_key(settings.signing_key) if settings.signing_key else None
        if key:
            log.info("signing heads with the key %s", key.public.name)
        count = await retried(self._check_topics)
        loss = AcceptedLoss()
        if settings.skip_lost_input:
            loss = await retried(lambda: AcceptedLoss.so_far(kafka))
        # Before joining, since no partition should wait for the compiler.
        await asyncio.to_thread(warm_up)
        self._app = self._build_app(count)
        self._context = Context(
            kafka,
            count,
            settings.snapshot_every,
            loss,
            Output(settings.json_commands, key),
            self.metrics,
            self._app,
            self._assigned,
        )

    async def _check_topics(self) -> int:
        """Creates what is missing. Returns the number of partitions that pools live on."""
        kafka, settings = self._kafka, self._settings
        counts = await ensure_topics(
            kafka, partitions=settings.partitions, replicas=settings.replicas
        )
        count = await pool_partitions(kafka) or counts["journal"]
        self.metrics.partitions.set(count)
        if faults := await topic_faults(kafka, count):
            raise TallyardError(". ".join(faults))
        if settings.partitions not in (None, count):
            log.warning("--partitions is ignored: the topics exist, with %d partitions", count)
        if settings.json_commands:
            await ensure_optional_topics(kafka, [JSON_COMMANDS], count)
        elif JSON_COMMANDS in counts:
            topic = kafka.topic(JSON_COMMANDS)
            log.warning("%s will lack this worker's commands, without --json-commands", topic)
        await self._publish_schemas()
        return count

    async def _publish_schemas(self) -> None:
        try:
            await ensure_optional_topics(self._kafka, ["schemas"], 1)
            await publish_ours(self._kafka)
        except KafkaUnavailable:
            raise
        except TallyardError as error:
            # Rights that were enough for the first release must stay enough to schedule.
            log.warning("readers of other versions cannot fetch this one's schemas: %s", error)
        self._published_on = await self._schemas_topic_id()

    async def _schemas_topic_id(self) -> str | None:
        found = await existing_topics(self._kafka, ["schemas"])
        return found["schemas"].id if found else None

    def _build_app(self, partitions: int) -> WorkerApp:
        app = WorkerApp(self._kafka, partitions, self._settings.session_timeout_ms, self._pass_on)
        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_partitions_assigned.connect(self._on_assigned)
        return app

    def _pass_on(self, news: News) -> None:
        deliver(news.fetched)
        if (now := time.monotonic()) >= self._heard_at + _HEAR_SECONDS:
            self._heard_at = now
            for owner in (*self._owners.values(), *self._leaving):
                if owner.term:
                    owner.term.intake.hear(news)

    async def _on_revoked(self, *_: object, **__: object) -> None:
        """Owners carry on, since most keep their partitions; fencing stops those that do not."""
        self._assigned.clear()

    async def _on_assigned(self, _: object, /, *signalled: Any, **__: object) -> None:
        places: set[TP] = signalled[0]
        # One topic counts, since a leader of the first release may share the others out otherwise.
        topic, count = self._kafka.topic(INPUT_TOPICS[0]), self._context.partitions
        numbers = {number for name, number in places if name == topic and number < count}
        if self._ended.done():
            return
        # After a generation that this worker missed, others may have owned its partitions.
        missed = self._app.consumer_generation_id != self._generation + 1
        is_starting, self._generation = not self._generation, self._app.consumer_generation_id
        for number in [n for n in self._owners if missed or n not in numbers]:
            self._leaving.add(owner := self._owners.pop(number))
            self._begin(self._give_up(owner))
        for number in sorted(numbers - self._owners.keys()):
            self._owners[number] = Owner(self._context, number, is_starting)
            self._owners[number].task.add_done_callback(self._end_if_failed)
        self._assigned.set()
        log.info("partitions of this worker: %s", ", ".join(map(str, sorted(numbers))) or "none")

    async def _give_up(self, owner: Owner) -> None:
        """So its pools do not pause while the heir loads them, or finds that it cannot."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HAND_OVER_SECONDS):
                await owner.serve_until_fenced()
        await owner.stop()
        self._leaving.discard(owner)

    async def _log_stalls(self) -> None:
        logged: set[tuple[int, str]] = set()
        while True:
            await asyncio.sleep(1)
            stalls = {(one.partition, one.cause): one.text for one in self.stalls()}
            for partition, cause in stalls.keys() - logged:
                if cause not in ("recovering", "lost_input"):  # Owners log these.
                    log.warning("partition %d: %s", partition, stalls[partition, cause])
            logged = set(stalls)

    async def _watch_faust(self) -> None:
        await self._app.start()
        self.end(await self._app.failure())

    async def _watch_topics(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            # Stopping every worker would mend nothing here; the next start refuses.
            with suppress(KafkaUnavailable):
                for fault in await topic_faults(self._kafka, self._context.partitions):
                    log.error("%s", fault)
                if await self._schemas_topic_id() != self._published_on:
                    log.warning("%s has changed; publishing again", self._kafka.topic("schemas"))
                    await self._publish_schemas()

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
        if not (self.terms() and self._assigned.is_set() and await self._members() > 1):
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
        await asyncio.gather(*(owner.stop() for owner in (*self._owners.values(), *self._leaving)))
        await asyncio.wait([asyncio.create_task(self._app.stop())], timeout=_LEAVE_SECONDS)
        for task in self._background:
            task.cancel()


async def serve(kafka: Connection, settings: WorkerSettings) -> None:
    tune_collector()
    worker = Worker(kafka, settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.end)
    await worker.run()
