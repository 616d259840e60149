"""Every private hook of Faust and its consumer that the worker overrides.

Faust keeps the group, the heartbeats (on a thread of their own) and the agent. But it would
start from the group's offsets, read uncommitted data, and spend four tasks on each message.
Here it fetches from the offsets that the owners ask for, and each fetch is one event.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

import faust
import mode
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message

from tallyard.agents.inbox import Fetched
from tallyard.kafka.connection import Connection
from tallyard.model.events import INPUT_TOPICS

POLL_MS = 100
HEARTBEAT_MS = 300
Wanted = Mapping[tuple[str, int], int]
"""The offset to fetch from, by kind of topic and partition."""


class Delivery(NamedTuple):
    """The value of each event that the agent gets. It must set `taken`."""

    fetched: list[Fetched]
    taken: asyncio.Event


class _Thread(driver.AIOKafkaConsumerThread):
    app: "WorkerApp"

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        self._heard: dict[TP, int] = {}
        return AIOKafkaConsumer(
            **self.app.kafka.client_settings(),
            group_id=self.app.kafka.group,
            # Faust's assignor keeps partition n of every topic on one worker, and moves few.
            partition_assignment_strategy=[self.app.assignor],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_wait_ms=POLL_MS,
            max_partition_fetch_bytes=512 << 10,
            session_timeout_ms=self.app.session_timeout_ms,
            heartbeat_interval_ms=HEARTBEAT_MS,
            rebalance_timeout_ms=30_000,
        )

    async def leave_group(self) -> None:
        """Runs on the consumer's thread. It goes on fetching the same partitions."""
        consumer = self._ensure_consumer()
        await consumer._coordinator._stop_heartbeat_task()
        places = list(consumer.assignment())
        consumer.unsubscribe()
        consumer.assign(places)

    async def pull(self, wanted: Wanted) -> list[Fetched]:
        """Runs on the consumer's thread."""
        consumer = self._ensure_consumer()
        assignment = consumer._subscription.subscription.assignment
        kinds = {self.app.kafka.topic(kind): kind for kind in INPUT_TOPICS}
        starts = {}
        for place in assignment.tps if assignment else ():
            state, start = assignment.state_value(place), wanted.get((kinds[place[0]], place[1]))
            if not state.has_valid_position or start not in (None, state.position):
                consumer.seek(place, start or 0)
            if start is None:
                state.pause()
            else:
                state.resume()
                starts[place] = start
        records, gone = {}, {}
        try:
            records = await consumer.getmany(*starts, timeout_ms=POLL_MS)
        except OffsetOutOfRangeError as error:
            gone = error.args[0]
        except NoOffsetForPartitionError:
            pass  # Assigned during the wait; the next pull gives it a position.
        if not assignment or not assignment.active:
            return []
        found = []
        for place, start in starts.items():
            state = assignment.state_value(place)
            # An empty answer is passed on once a second, to show that the broker is there.
            second = (state.timestamp or 0) // 1000
            heard, self._heard[place] = self._heard.get(place, 0), second
            if state.position != start or gone.get(place) == start or second > heard:
                end = -1 if gone.get(place) == start else max(state.lso or 0, state.position)
                messages = records.get(place, [])
                found.append(
                    Fetched(kinds[place[0]], place[1], start, state.position, end, messages)
                )
        return found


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
        if not self.flow_active:
            await self.wait(self.can_resume_flow)  # type: ignore[arg-type]
        fetched = await self._thread.call_thread(self._thread.pull, self.app.wanted())
        if not fetched or not self.flow_active:
            return
        delivery: Any = Delivery(fetched, asyncio.Event())
        tp = TP(self.app.kafka.topic(fetched[0].kind), fetched[0].partition)
        generation = self.app.consumer_generation_id
        yield (
            tp,
            Message(*tp, 0, 0, 0, None, None, delivery, None, 0, 0, tp, generation_id=generation),
        )
        # A rebalance may drop the delivery. Then the same offsets are wanted, and fetched, again.
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await delivery.taken.wait()


class _Transport(driver.Transport):
    Consumer = _Consumer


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
        self, kafka: Connection, session_timeout_ms: int, wanted: Callable[[], Wanted]
    ) -> None:
        self.kafka, self.session_timeout_ms, self.wanted = kafka, session_timeout_ms, wanted
        super().__init__(
            kafka.group,
            # The hooks take their settings from `kafka`; Faust only needs a well-formed address.
            broker="kafka://{}:{}".format(*kafka.addresses()[0]),
            TableManager=_NoTables,
            agent_supervisor=mode.CrashingSupervisor,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            web_enabled=False,
        )

    def inputs(self) -> faust.TopicT:
        topics = map(self.kafka.topic, INPUT_TOPICS)
        return self.topic(*topics, schema=_AsDelivered(key_serializer="raw"), acks=False)

    async def on_first_start(self) -> None:
        """Faust would make directories for tables."""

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
