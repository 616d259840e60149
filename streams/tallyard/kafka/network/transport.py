"""aiokafka's network client, changed so that one silent broker holds up only what it leads.

A broker that is frozen or cut off keeps its connections open. aiokafka would wait 40 s for each
request to it, with every new connection queued behind, and ask it for metadata one time in three.
Here metadata is asked of a second broker as soon as the first is slow, and a slow request is
given up once the cluster has dropped its broker. Nothing is given up for being slow alone.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import CloseReason, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError, NodeNotReadyError
from aiokafka.structs import BrokerMetadata
from aiokafka.util import create_task

from tallyard.kafka.network.metadata import Metadata, MetadataRequest, as_version_1

log = logging.getLogger("aiokafka")

T = TypeVar("T")

HEDGE_SECONDS = 0.3
"""After so long without an answer, the next broker is asked as well."""
SLOW_SECONDS = 1.0
_UPDATE_SECONDS = 0.03
_LOGIN = (
    *("client_id", "request_timeout_ms", "ssl_context", "security_protocol"),
    *("sasl_mechanism", "sasl_plain_username", "sasl_plain_password"),
)

_last_seen: dict[tuple[str, ...], tuple[str, list[tuple[str, int]]]] = {}
"""By bootstrap list, the cluster's id and brokers: the listed ones may all be away next time."""


def with_failover(client: T) -> T:
    """Takes an aiokafka consumer, producer or admin client that has not started."""
    network = network_of(client)
    network.__class__ = _NetworkClient
    network.prepare()
    if hasattr(client, "_send_to_controller"):
        client._send_to_controller = network.ask_controller
    return client


def network_of(client: Any) -> Any:
    return getattr(client, "client", None) or client._client


class _NetworkClient(AIOKafkaClient):  # type: ignore[misc]
    def prepare(self) -> None:
        self._updated_at = 0.0
        self._responsive: int | None = None
        self._controller: int | None = None
        self._locks: dict[tuple[int, int], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiting: dict[asyncio.Timeout, tuple[int, float]] = {}
        self._watchdog: asyncio.Task[None] | None = None

    async def bootstrap(self) -> None:
        listed = [(host, port) for host, port, _ in self.hosts]
        cluster_id, known = _last_seen.get(tuple(self._bootstrap_servers), ("", []))
        asks = [partial(self._greet, address, None) for address in listed]
        asks += [partial(self._greet, one, cluster_id) for one in known if one not in listed]
        if (found := await _first_answer(asks)) is None:
            raise KafkaConnectionError(f"Unable to bootstrap from {listed}")
        address, response = found
        self.cluster.update_metadata(as_version_1(response))
        brokers = {(one.host, one.port): one.nodeId for one in self.cluster.brokers()}
        _last_seen[tuple(self._bootstrap_servers)] = response.cluster_id, list(brokers)
        self._responsive = brokers.get(address)
        self._sync_task = create_task(self._md_synchronizer())
        self._watchdog = create_task(self._watch())

    async def close(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        for connection in self._conns.values():
            _drop_unsent(connection)
        await super().close()

    async def _greet(self, address: tuple[str, int], cluster_id: str | None) -> Any:
        settings = {name: getattr(self, f"_{name}") for name in _LOGIN}
        connection = await create_conn(*address, **settings)
        try:
            response = await connection.send(MetadataRequest([]))
        finally:
            connection.close()
        if not response.brokers or cluster_id not in (None, response.cluster_id):
            raise NodeNotReadyError(address)
        return address, response

    def get_random_node(self) -> Any:
        """For requests that any broker can answer: the last one that did."""
        known = self.cluster.broker_metadata(self._responsive)
        return self._responsive if known else super().get_random_node()

    async def ask_metadata(
        self, request: MetadataRequest, group: int = ConnectionGroup.DEFAULT
    ) -> Metadata:
        async def ask(node: int) -> tuple[int, Metadata]:
            response = await self.send(node, request, group=group)
            if not response.brokers:
                raise NodeNotReadyError(node)
            return node, response

        nodes = [broker.nodeId for broker in self.cluster.brokers()]
        nodes.sort(key=lambda node: (node != self._responsive, random.random()))
        if (found := await _first_answer(partial(ask, node) for node in nodes)) is None:
            raise KafkaConnectionError("no broker answers")
        self._responsive, response = found
        return response

    async def ask_controller(self, request: Any) -> Any:
        """Metadata names a broker at random, which passes the request on.

        The same one is kept while it answers, since each needs its own long wait to give up on a
        frozen controller.
        """
        while True:
            if self._controller is None and self.cluster.controller:
                self._controller = self.cluster.controller.nodeId
            if self._controller is not None:
                with suppress(NodeNotReadyError):
                    return await self.send(self._controller, request)
            self._controller = None
            await self.force_metadata_update()

    async def _metadata_update(self, cluster: Any, topics: Iterable[str] | None) -> bool:
        # aiokafka asks again at once for as long as a partition has no leader.
        if (pause := self._updated_at + _UPDATE_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        request = MetadataRequest(None if topics is None else [*topics])
        try:
            response = await self.ask_metadata(request)
        except KafkaError:
            # The brokers that were last listed may be the very ones that are gone.
            greetings = (partial(self._greet, (host, port), None) for host, port, _ in self.hosts)
            if found := await _first_answer(greetings):
                self.cluster._brokers |= {one[0]: BrokerMetadata(*one) for one in found[1].brokers}
            await asyncio.sleep(self._retry_backoff)
            return False
        self._updated_at = time.monotonic()
        cluster.update_metadata(as_version_1(response))
        return True

    async def coordinator_lookup(self, *arguments: Any) -> Any:
        try:
            return await super().coordinator_lookup(*arguments)
        except KafkaConnectionError as error:  # A producer would take this one for fatal.
            raise NodeNotReadyError(str(error)) from error

    async def _get_conn(self, node: int, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        if (connection := self._conns.get((node, group))) and connection.connected():
            return connection
        # The base class takes this lock before it first yields.
        self._get_conn_lock_value = self._locks[node, group]
        try:
            return await self._while_listed(node, super()._get_conn(node, group=group))
        except NodeNotReadyError:
            return None

    async def send(self, node: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        sending = super().send(node, request, group=group)
        return await self._while_listed(node, sending, getattr(request, "wait_seconds", 0))

    async def _while_listed(self, node: int, request: Awaitable[T], expected: float = 0) -> T:
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._waiting[deadline] = node, time.monotonic() + expected
                return await request
        except TimeoutError:
            raise NodeNotReadyError(f"broker {node} has left the cluster") from None
        finally:
            self._waiting.pop(deadline, None)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(SLOW_SECONDS / 2)
            long_ago = time.monotonic() - SLOW_SECONDS
            slow = {one: node for one, (node, since) in self._waiting.items() if since < long_ago}
            if slow:
                self.force_metadata_update()
            gone = {node for node in slow.values() if self.cluster.broker_metadata(node) is None}
            for deadline, node in slow.items():
                if node in gone and not deadline.expired():
                    deadline.reschedule(0)
            for key in [key for key in self._conns if key[0] in gone]:
                _drop_unsent(self._conns[key])
                self._conns[key].close(CloseReason.CONNECTION_TIMEOUT)


def _drop_unsent(connection: Any) -> None:
    """A plain close first waits for the peer to take what is buffered, or to end TLS."""
    if connection._writer and connection._requests:
        connection._writer.transport.abort()


async def _first_answer(asks: Iterable[Callable[[], Coroutine[Any, Any, T]]]) -> T | None:
    """Starts each when the one before has failed or is slow. None if all fail."""
    waiting, running = [*asks], set[asyncio.Task[T]]()
    try:
        while waiting or running:
            if waiting:
                running.add(create_task(waiting.pop(0)()))
            done, running = await asyncio.wait(
                running,
                timeout=HEDGE_SECONDS if waiting else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            for task in sorted(done, key=lambda task: task.exception() is not None):
                try:
                    return task.result()
                except (OSError, KafkaError, NotImplementedError) as error:
                    log.debug("a broker did not answer: %r", error)
        return None
    finally:
        for task in running:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
