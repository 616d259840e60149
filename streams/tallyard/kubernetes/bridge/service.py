"""The bridge as a process: stands by, serves, and starts over when the Lease or Kafka is lost."""

import asyncio
import gc
import logging
import signal
from contextlib import AsyncExitStack, aclosing, suppress

from tallyard.cancelling import keep_cancelling
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection, KafkaUnavailable
from tallyard.kafka.journal import track_ledgers
from tallyard.kafka.reader import MessagesDeleted
from tallyard.kafka.topics import partition_counts
from tallyard.kubernetes.bridge.outbox import Outbox
from tallyard.kubernetes.bridge.server.api import Api
from tallyard.kubernetes.bridge.server.credentials import Credentials
from tallyard.kubernetes.bridge.server.lease import Lease, LeaseLost, PoolLease
from tallyard.kubernetes.bridge.server.live_cluster import Queries, served_kinds
from tallyard.kubernetes.bridge.status import Status, serving
from tallyard.kubernetes.bridge.term import Settings, Term
from tallyard.ledger.ledger import Ledger
from tallyard.web_guard import Guard

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


async def serve(
    kafka: Connection, credentials: Credentials, settings: Settings, web: tuple[Guard, int] | None
) -> None:
    """Until SIGTERM or SIGINT. Raises TallyardError."""
    # Collections would walk every object of the cluster far too often.
    gc.set_threshold(20_000, 20, 50)
    api = Api(credentials)
    name, namespace = settings.scheduler_name, settings.lease_namespace
    lease = Lease(api, namespace, f"tallyard-{name}", settings.lease_seconds)
    pool_lease = PoolLease(api, namespace, settings.lease_seconds, kafka, settings.pool, name)
    work = asyncio.create_task(_serve(kafka, api, lease, pool_lease, settings, web))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, keep_cancelling, work)
    try:
        with suppress(asyncio.CancelledError):
            await work
    finally:
        if api.writable_until:
            await pool_lease.give_up()
            await lease.give_up()
        await api.close()


async def _serve(
    kafka: Connection,
    api: Api,
    lease: Lease,
    pool_lease: Lease,
    settings: Settings,
    web: tuple[Guard, int] | None,
) -> None:
    status = Status(api)
    async with AsyncExitStack() as stack:
        if web is not None:
            url = await stack.enter_async_context(serving(status, *web))
            log.info("metrics are at %s/metrics", url)
        await _take_turns(kafka, api, lease, pool_lease, settings, status)


async def _take_turns(
    kafka: Connection, api: Api, lease: Lease, pool_lease: Lease, settings: Settings, status: Status
) -> None:
    queries = await served_kinds(api, settings.node_selector)
    if not await _has_topics(kafka):
        log.info("waiting for a worker to create %s", kafka.topic("journal"))
        while not await _has_topics(kafka):
            await asyncio.sleep(_RETRY_SECONDS)

    def stand_by() -> None:
        status.is_standing_by = True

    while True:
        await lease.acquire(on_standby=stand_by)
        status.is_standing_by = False
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(lease.keep())
                await pool_lease.acquire()
                tasks.create_task(pool_lease.keep())
                tasks.create_task(_term(kafka, api, queries, settings, status))
        except ExceptionGroup as group:
            error = _first(group)
            if not isinstance(error, LeaseLost | KafkaUnavailable | MessagesDeleted):
                raise (error if isinstance(error, TallyardError) else group) from None
            log.warning("%s; starting over", error)
        await asyncio.sleep(_RETRY_SECONDS)


async def _has_topics(kafka: Connection) -> bool:
    return {"journal", "snapshots"} <= (await partition_counts(kafka)).keys()


async def _term(
    kafka: Connection, api: Api, queries: Queries, settings: Settings, status: Status
) -> None:
    ledgers: dict[str, Ledger] = {}
    async with (
        Outbox(kafka, api) as outbox,
        aclosing(track_ledgers(kafka, ledgers, settings.pool, follow=True)) as records,
    ):
        while await anext(records) is not None:
            pass
        ledger = ledgers.setdefault(settings.pool, Ledger(settings.pool))
        await Term(api, queries, ledger, outbox, settings, status).run(records)


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
