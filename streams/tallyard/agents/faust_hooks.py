"""Every private hook of Faust and its consumer that the worker overrides.

Faust keeps the group, the heartbeats (on a thread of their own) and the agent. But it would
start from the group's offsets, read uncommitted data, and spend four tasks on each message.
Here its thread runs a `Fetcher` for the lanes that the owners ask for, and each piece of news from
that is one event.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

import faust
import mode
from faust.app.base import BootStrategy
from faust.assignor.partition_assignor import PartitionAssignor
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message

from tallyard.kafka.connection import Connection
from tallyard.kafka.network.fetcher import Feed, Fetcher, News
from tallyard.kafka.network.transport import network_of
from tallyard.kafka.reader import new_consumer
from tallyard.kafka.topics import ALL_TOPICS, JSON_COMMANDS
from tallyard.model.events import INPUT_TOPICS

HEARTBEAT_MS = 300


class _Thread(driver.AIOKafkaConsumerThread):
    app: "WorkerApp"
    fetcher: Fetcher | None = None

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        return new_consumer(
            self.app.kafka,
            100,
            group_id=self.app.kafka.group,
            # Faust's assignor keeps partition n of every topic on one worker, and moves few.
            partition_assignment_strategy=[self.app.assignor],
            session_timeout_ms=self.app.session_timeout_ms,
            heartbeat_interval_ms=HEARTBEAT_MS,
            rebalance_timeout_ms=30_000,
        )

    async def on_start(self) -> None:
        await super().on_start()
        consumer, kafka = self._ensure_consumer(), self.app.kafka
        consumer._fetcher._fetch_task.cancel()
        names = [*map(kafka.topic, (*ALL_TOPICS, JSON_COMMANDS))]
        self.fetcher = Fetcher(network_of(consumer), names, kafka.topic(""))
        self.fetcher.start()

    async def on_thread_stop(self) -> None:
        if self.fetcher:
            self.fetcher.stop()
        await super().on_thread_stop()

    async def leave_group(self) -> None:
        """Runs on the consumer's thread."""
        consumer = self._ensure_consumer()
        await consumer._coordinator._stop_heartbeat_task()
        consumer.unsubscribe()

    async def pull(self) -> News:
        """Runs on the consumer's thread."""
        consumer = self._ensure_consumer()
        assert self.fetcher is not None
        consumer._coordinator.check_errors()
        with consumer._subscription.fetch_context():  # Or it would leave the group, as idle.
            return await self.fetcher.news()


class _Consumer(driver.Consumer):
    app: "WorkerApp"
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would warn that no offset is ever acked."""

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        app = self.app
        app.news.append(await self._thread.call_thread(self._thread.pull))
        if self.flow_active and (tp := _any_assigned(app)):
            taken: Any = asyncio.Event()
            generation = app.consumer_generation_id
            yield (
                tp,
                Message(*tp, 0, 0, 0, None, None, taken, None, 0, 0, tp, generation_id=generation),
            )
            with suppress(TimeoutError):
                async with asyncio.timeout(0.2):
                    await taken.wait()
        # The agent gets nothing while the group rebalances, but owners carry on.
        app.pass_on_news()


def _any_assigned(app: Any) -> TP | None:
    return next(iter(app.topics._tp_to_callback), None)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Assignor(PartitionAssignor):
    """Shares out the partitions that pools live on, whatever has become of the topics since."""

    def assign(self, cluster: Any, member_metadata: Any) -> Any:
        numbers = set(range(cast(WorkerApp, self.app).partitions))
        recorded: Any = SimpleNamespace(partitions_for_topic=lambda _: numbers)
        return super().assign(recorded, member_metadata)


class _NoTables(TableManager):
    async def on_start(self) -> None:
        """Faust would first sleep a second, for tables to be declared."""
        await self._update_channels()
        await self.recovery.start()


class _AsDelivered(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        return message.value


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False
    enable_sensors = False


class WorkerApp(faust.App):
    BootStrategy = _ConsumerOnly

    def __init__(
        self,
        kafka: Connection,
        partitions: int,
        session_timeout_ms: int,
        on_news: Callable[[News], None],
    ) -> None:
        self.kafka, self.partitions, self.session_timeout_ms = kafka, partitions, session_timeout_ms
        self.news: deque[News] = deque()
        self._on_news = on_news
        super().__init__(
            kafka.group,
            # The hooks take their settings from `kafka`; Faust only needs a well-formed address.
            broker="kafka://{}:{}".format(*kafka.addresses()[0]),
            TableManager=_NoTables,
            PartitionAssignor=_Assignor,
            agent_supervisor=mode.CrashingSupervisor,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            web_enabled=False,
        )
        topics = map(kafka.topic, INPUT_TOPICS)
        inputs = self.topic(*topics, schema=_AsDelivered(key_serializer="raw"), acks=False)

        @self.agent(inputs)
        async def schedule(signals: AsyncIterable[asyncio.Event]) -> None:
            async for taken in signals:
                self.pass_on_news()
                taken.set()

    def pass_on_news(self) -> None:
        while self.news:
            self._on_news(self.news.popleft())

    async def on_first_start(self) -> None:
        """Faust would make directories for tables."""

    def follow(self, feeds: Sequence[Feed]) -> None:
        self._tell_fetcher(Fetcher.follow, feeds)

    def drop(self, feeds: Sequence[Feed]) -> None:
        self._tell_fetcher(Fetcher.drop, feeds)

    def _tell_fetcher(self, method: Any, feeds: Sequence[Feed]) -> None:
        thread = cast(_Consumer, self.consumer)._thread
        if feeds and not thread.thread_loop.is_closed():
            thread.thread_loop.call_soon_threadsafe(method, thread.fetcher, feeds)

    async def leave_group(self) -> None:
        """Faust is not told, and goes on delivering."""
        thread = cast(_Consumer, self.consumer)._thread
        await thread.call_thread(thread.leave_group)

    async def failure(self) -> BaseException:
        """Waits until Faust crashes."""
        await self._crashed.wait()
        return self.crash_reason or RuntimeError("Faust crashed")

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)
