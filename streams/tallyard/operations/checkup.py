"""The checks of `tallyard doctor` that need the brokers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any

from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.protocol.admin import ApiVersionRequest

from tallyard.agents.recovery import check_partition_count
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Chunk, join, unpack
from tallyard.formats.wire import Unreadable, decode_record
from tallyard.kafka.connection import CONNECT_SECONDS, Connection
from tallyard.kafka.inputs import registry_of
from tallyard.kafka.reader import TopicReader, open_topic
from tallyard.kafka.topics import ALL_TOPICS, admin_client, topic_faults
from tallyard.model.record import ENGINE_VERSION, Record
from tallyard.operations.finding import Finding
from tallyard.operations.rights import (
    TOPIC_RIGHTS,
    User,
    check_rights,
    describe_group,
    describe_topics,
)

_METADATA, _METADATA_WITH_RIGHTS = 3, 8
_LOOK_BACK = 200


async def check_deployment(kafka: Connection, user: User) -> AsyncIterator[Finding]:
    """Stops after the brokers if they cannot be used; any other failure ends only its check."""
    checkup = _Checkup(kafka, user)
    checks: dict[str, Callable[[], Awaitable[list[Finding]]]] = {
        "broker": checkup.brokers,
        "rights": checkup.rights,
        "topics": checkup.topics,
        "journal": checkup.journal,
        "workers": checkup.workers,
        "registry": checkup.registry,
    }
    for name, check in checks.items():
        try:
            findings = await check()
        except TallyardError as error:
            findings = [Finding.of_fault(name, error)]
        for finding in findings:
            yield finding
        if name == "broker" and any(finding.status == "failed" for finding in findings):
            return


class _Checkup:
    def __init__(self, kafka: Connection, user: User) -> None:
        self._kafka, self._user = kafka, user
        self._topics: dict[str, dict[str, Any]] = {}
        """Those that exist, or that are hidden from this login."""
        self._reads_all = False

    async def brokers(self) -> list[Finding]:
        kafka = self._kafka
        async with admin_client(kafka) as admin:
            # What the first connection said: any further one needs the advertised address.
            listed = sorted(admin._client.cluster.brokers())
            faults = await asyncio.gather(*(self._broker_fault(admin, one) for one in listed))
            if found := [fault for fault in faults if fault]:
                return found
            topics = await describe_topics(kafka, admin)
        missing = UnknownTopicOrPartitionError.errno
        self._topics = {kind: one for kind, one in topics.items() if one["error_code"] != missing}
        return [Finding("broker", "ok", f"{len(listed)} reached, through {kafka.brokers}")]

    async def _broker_fault(self, admin: Any, broker: Any) -> Finding | None:
        address, reached = f"{broker.host}:{broker.port}", False
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS):
                reached = await admin._client.ready(broker.nodeId)
        if not reached:
            message = (
                f"broker {broker.nodeId} gives its address as {address}, which does not answer"
            )
            remedy = "set its advertised.listeners to an address that this machine can reach"
            return Finding("broker", "failed", message, remedy)
        answer = await admin._client.send(broker.nodeId, ApiVersionRequest())
        newest = {key: most for key, _, most in answer.api_versions}
        if newest.get(_METADATA, 0) < _METADATA_WITH_RIGHTS:
            remedy = "upgrade it; Tallyard is tested with Kafka 4"
            return Finding("broker", "failed", f"{address} is older than Kafka 2.3", remedy)
        return None

    async def rights(self) -> list[Finding]:
        async with admin_client(self._kafka) as admin:
            found = await check_rights(self._kafka, admin, self._user, self._topics)
        self._reads_all = found[0].status == "ok" and "journal" in TOPIC_RIGHTS[self._user]
        return found

    async def topics(self) -> list[Finding]:
        kafka, needed = self._kafka, TOPIC_RIGHTS[self._user]
        if not self._topics:
            remedy = "check --prefix, or start `tallyard worker`, which creates them"
            return [Finding("topics", "warning", f"there are no topics {kafka.prefix}.*", remedy)]
        if self._reads_all:
            faults = await topic_faults(kafka)
        else:
            absent = [kafka.topic(kind) for kind in needed if kind not in self._topics]
            faults = [f"{name} is missing; `tallyard worker` creates it" for name in absent]
        found = [Finding.of_fault("topics", fault) for fault in faults]
        return found + list(self._replication())

    def _replication(self) -> Iterator[Finding]:
        topics = {kind: one for kind, one in self._topics.items() if one["partitions"]}
        partitions = [one for topic in topics.values() for one in topic["partitions"]]
        if leaderless := sum(one["leader"] < 0 for one in partitions):
            remedy = "start the brokers that hold them"
            yield Finding("topics", "failed", f"{leaderless} partitions have no leader", remedy)
        elif behind := sum(len(one["isr"]) < len(one["replicas"]) for one in partitions):
            message = f"{behind} partitions have a replica that is out of step"
            yield Finding("topics", "warning", message, "look for a broker that is down or slow")
        elif partitions:
            copies = min(len(one["replicas"]) for one in partitions)
            message = f"{len(topics)} found, with {len(partitions) // len(topics)} partitions and "
            if copies > 1:
                yield Finding("topics", "ok", f"{message}{copies} replicas")
            else:
                remedy = "for production, keep 3 on 3 brokers: a lost disk loses the journal"
                yield Finding("topics", "warning", f"{message}1 replica", remedy)

    async def journal(self) -> list[Finding]:
        if not self._reads_all or len(self._topics) < len(ALL_TOPICS):
            return []
        async with open_topic(self._kafka, "journal") as journal:
            await check_partition_count(self._kafka, journal.partitions)
            last = [await _last_round(journal, number) for number in range(journal.partitions)]
        engines = sorted({record.engine for record in last if record})
        if not engines:
            return [Finding("journal", "ok", "no recent round")]
        message = f"its latest rounds are of engine {' and '.join(map(str, engines))}"
        if engines == [ENGINE_VERSION]:
            return [Finding("journal", "ok", f"{message}, as this one is")]
        remedy = "run one version everywhere: `audit` decides again only rounds of its own engine"
        return [Finding("journal", "warning", f"{message}; this is {ENGINE_VERSION}", remedy)]

    async def workers(self) -> list[Finding]:
        async with admin_client(self._kafka) as admin:
            group = await describe_group(self._kafka, admin)
        if group is None:
            return []
        if not group.members:
            return [Finding("workers", "warning", "none is running", "start `tallyard worker`")]
        if group.state != "Stable":
            remedy = "wait a few seconds; if it lasts, look for a worker that keeps restarting"
            return [Finding("workers", "warning", "they are sharing out partitions", remedy)]
        return [Finding("workers", "ok", f"{group.members} running")]

    async def registry(self) -> list[Finding]:
        if (registry := registry_of(self._kafka)) is None:
            return []
        with suppress(Unreadable):  # To say that it has no such schema, it must have answered.
            await asyncio.to_thread(registry.layout, 1)
        return [Finding("registry", "ok", f"{registry.url} answers")]


async def _last_round(journal: TopicReader, partition: int) -> Record | None:
    chunks: list[Chunk] = []
    async with aclosing(journal.backwards(partition)) as newest_first:
        for _ in range(_LOOK_BACK):
            if (message := await anext(newest_first, None)) is None:
                break
            if isinstance(chunk := unpack(message.value), Chunk):
                chunks.insert(0, chunk)
                if not chunk.part:
                    return decode_record(join(chunks))
    return None
