"""The checks of `tallyard doctor` that need the brokers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from aiokafka.protocol.admin import ApiVersionRequest

from tallyard.errors import TallyardError
from tallyard.formats.avro.layout import Unreadable
from tallyard.formats.journal_topic import Chunk, join, unpack
from tallyard.formats.wire import CONFLUENT, decode_record
from tallyard.kafka.connection import CONNECT_SECONDS, Connection
from tallyard.kafka.network.metadata import UNKNOWN_TOPIC, Topic
from tallyard.kafka.reader import TopicReader, open_topic, pool_partitions
from tallyard.kafka.topics import (
    ALL_TOPICS,
    admin_client,
    missing_text,
    topic_faults,
    topic_settings,
)
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.record import ENGINE_VERSION, Record
from tallyard.operations.finding import Finding
from tallyard.operations.progress import check_progress
from tallyard.operations.replication import check_replication
from tallyard.operations.rights import (
    TOPIC_RIGHTS,
    User,
    check_rights,
    describe_group,
    describe_topics,
)
from tallyard.operations.senders import check_senders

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
        "progress": checkup.progress,
        "senders": lambda: check_senders(kafka, user == "sender"),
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
        self._topics: dict[str, Topic] = {}
        """Those that exist, or that are hidden from this login."""
        self._reads_all, self._brokers = False, 0

    async def brokers(self) -> list[Finding]:
        kafka = self._kafka
        async with admin_client(kafka) as admin:
            # What the first connection said: any further one needs the advertised address.
            listed = sorted(admin._client.cluster.brokers())
            faults = await asyncio.gather(*(self._broker_fault(admin, one) for one in listed))
            if found := [fault for fault in faults if fault]:
                return found
            topics = await describe_topics(kafka, admin)
        self._topics = {kind: one for kind, one in topics.items() if one.error != UNKNOWN_TOPIC}
        self._brokers = len(listed)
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
        self._reads_all = found[0].status == "ok" and "policy" in TOPIC_RIGHTS[self._user]
        return found

    async def topics(self) -> list[Finding]:
        kafka, needed = self._kafka, TOPIC_RIGHTS[self._user]
        if not self._topics:
            remedy = "check --prefix, or start `tallyard worker`, which creates them"
            return [Finding("topics", "warning", f"there are no topics {kafka.prefix}.*", remedy)]
        topics = {kind: one for kind, one in self._topics.items() if one.partitions}
        settings = {}
        if self._reads_all:
            led = all(one.leader >= 0 for topic in topics.values() for one in topic.partitions)
            faults = await topic_faults(kafka, (led and await pool_partitions(kafka)) or 1)
            async with admin_client(kafka) as admin:
                settings = await topic_settings(kafka, admin, topics)
        else:
            faults = [missing_text(kafka, kind) for kind in needed if kind not in self._topics]
        found = [Finding.of_fault("topics", fault) for fault in faults]
        return found + (
            list(check_replication(kafka, topics, settings, self._brokers)) if topics else []
        )

    def _can_read_all(self) -> bool:
        partitions = [one for topic in self._topics.values() for one in topic.partitions]
        is_whole = len(self._topics) == len(ALL_TOPICS)
        return self._reads_all and is_whole and all(one.leader >= 0 for one in partitions)

    async def progress(self) -> list[Finding]:
        return await check_progress(self._kafka) if self._can_read_all() else []

    async def journal(self) -> list[Finding]:
        if not self._can_read_all():
            return []
        async with open_topic(self._kafka, "journal") as journal:
            last = [await _last_round(journal, number) for number in range(journal.partitions)]
        return [*self._check_count(journal.partitions), *self._check_engines(last)]

    def _check_count(self, count: int) -> list[Finding]:
        if len(self._topics["commands"].partitions) == count:
            return []
        message = f"pools stay on {count} partitions, but {self._kafka.topic('commands')} has more"
        remedy = "a consumer that may not read the journal must not ask for a single pool"
        return [Finding("journal", "warning", message, remedy)]

    def _check_engines(self, last: list[Record | None]) -> list[Finding]:
        engines = sorted({record.engine for record in last if record})
        if not engines:
            return [Finding("journal", "ok", "no recent round")]
        message = f"its latest rounds are of engine {' and '.join(map(str, engines))}"
        if engines == [ENGINE_VERSION]:
            return [Finding("journal", "ok", f"{message}, as this one is")]
        remedy = "run one version everywhere: `audit` recomputes only the rounds of its own engine"
        return [
            Finding(
                "journal", "warning", f"{message}; this program has engine {ENGINE_VERSION}", remedy
            )
        ]

    async def workers(self) -> list[Finding]:
        async with admin_client(self._kafka) as admin:
            group = await describe_group(self._kafka, admin)
        if group is None:
            return []
        if not group.members:
            return [Finding("workers", "warning", "none is running", "start `tallyard worker`")]
        if group.state != "Stable":
            remedy = "wait a few seconds; if it lasts, look for a worker that keeps restarting"
            return [Finding("workers", "warning", "the workers are rebalancing partitions", remedy)]
        return [Finding("workers", "ok", f"{group.members} running")]

    async def registry(self) -> list[Finding]:
        if (registry := WriterSchemas(self._kafka).registry) is None:
            return []
        with suppress(Unreadable):  # To say that it has no such schema, it must have answered.
            await asyncio.to_thread(registry.find, CONFLUENT + (1).to_bytes(4))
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
