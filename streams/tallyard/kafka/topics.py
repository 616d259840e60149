"""The topics of a deployment: their settings, their creation, and which partition a pool has."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code
from aiokafka.partitioner import murmur2
from aiokafka.structs import TopicPartition

from tallyard.errors import TallyardError
from tallyard.kafka.connection import STALL_SECONDS, Connection
from tallyard.model.events import INPUT_TOPICS

DEFAULT_PARTITIONS = 8
ALL_TOPICS = ("journal", "snapshots", "commands", "rejected", *INPUT_TOPICS)

_MESSAGE_BYTES = 4 << 20
_LEAST_MESSAGE_BYTES = 1 << 20
_MONTH_MS = 30 * 86_400_000


@lru_cache(maxsize=4096)
def partition_of(pool: str, partitions: int) -> int:
    """Where a pool lives on every topic: what Kafka's Java client gives for that key."""
    return int(murmur2(pool.encode()) & 0x7FFFFFFF) % partitions


@asynccontextmanager
async def admin_client(kafka: Connection) -> AsyncIterator[Any]:
    async with (
        kafka.started(AIOKafkaAdminClient(**kafka.client_settings())) as admin,
        asyncio.timeout(STALL_SECONDS),
    ):
        yield admin


async def partition_counts(kafka: Connection) -> dict[str, int]:
    """By kind, for the topics that exist and that this user may see."""
    async with admin_client(kafka) as admin:
        return await _counts(kafka, admin)


async def _counts(kafka: Connection, admin: Any) -> dict[str, int]:
    # Asking for topics by name could make the broker create them, with one partition.
    found = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
    return {kind: found[kafka.topic(kind)] for kind in ALL_TOPICS if found.get(kafka.topic(kind))}


async def ensure_topics(
    kafka: Connection,
    needed: Iterable[str] = ALL_TOPICS,
    partitions: int | None = None,
    replicas: int | None = None,
) -> dict[str, int]:
    """If a needed topic is missing, creates all that are. Returns the partition counts."""
    async with admin_client(kafka) as admin:
        counts = await _counts(kafka, admin)
        if all(kind in counts for kind in needed):
            return counts
        replicas = replicas or min(3, len((await admin.describe_cluster())["brokers"]))
        # The journal goes first and alone, so that two creators at once agree on the count.
        for kinds in (ALL_TOPICS[:1], ALL_TOPICS[1:]):
            count = next(iter(counts.values()), partitions or DEFAULT_PARTITIONS)
            await _create(kafka, admin, [k for k in kinds if k not in counts], count, replicas)
            while not set(kinds) <= set(counts := await _counts(kafka, admin)):
                await asyncio.sleep(0.05)
        return counts


def settings_for(kind: str, replicas: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(-1 if kind in ("journal", "snapshots") else _MONTH_MS),
        "retention.bytes": "-1",
        "max.message.bytes": str(_MESSAGE_BYTES),
        # The broker's clock, so that a producer's can neither reorder input nor expire it.
        "message.timestamp.type": "LogAppendTime",
        "min.insync.replicas": str(replicas // 2 + 1 if replicas > 2 else 1),
        "unclean.leader.election.enable": "false",
    }


async def _create(
    kafka: Connection, admin: Any, kinds: list[str], partitions: int, replicas: int
) -> None:
    topics = [
        NewTopic(kafka.topic(kind), partitions, replicas, None, settings_for(kind, replicas))
        for kind in kinds
    ]
    if not topics:
        return
    for name, code, message in (await admin.create_topics(topics)).topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            raise TallyardError(
                f"topics named {kafka.prefix}.* are missing, or hidden from this user, and "
                f"{name} cannot be created: {message or for_code(code).__name__}"
            )


async def topic_faults(kafka: Connection) -> list[str]:
    """What could lose or reorder data, each with its remedy. Empty if the topics are safe."""
    async with admin_client(kafka) as admin:
        counts = await _counts(kafka, admin)
        settings = await _settings(kafka, admin, list(counts))
    faults = [
        f"{kafka.topic(kind)} is missing; `tallyard worker` creates it"
        for kind in ALL_TOPICS
        if kind not in counts
    ]
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{kafka.topic(kind)} has {count}" for kind, count in counts.items())
        faults.append(
            f"the topics must have equal partition counts, but {listed}; "
            "delete the odd ones if they are unused, or move to a new --prefix"
        )
    for kind, found in settings.items():
        topic, safe = kafka.topic(kind), settings_for(kind, 1)
        faults += [
            f"{topic} has {name}={found[name]}, so {harm}; run "
            f"`kafka-configs.sh --alter --topic {topic} --add-config {name}={safe[name]}`"
            for name, harm in _unsafe_settings(kind, found)
        ]
    return faults


def _unsafe_settings(kind: str, found: dict[str, str]) -> Iterable[tuple[str, str]]:
    if "compact" in found["cleanup.policy"]:
        yield "cleanup.policy", "all but a pool's last message would be lost"
    if found["unclean.leader.election.enable"] == "true":
        yield "unclean.leader.election.enable", "committed messages could be lost"
    if int(found["max.message.bytes"]) < _LEAST_MESSAGE_BYTES:
        yield "max.message.bytes", "a large round could not commit"
    if kind in ("journal", "snapshots"):
        for name in ("retention.ms", "retention.bytes"):
            if int(found[name]) >= 0:
                yield name, "what recovery needs would expire"


async def _settings(kafka: Connection, admin: Any, kinds: list[str]) -> dict[str, dict[str, str]]:
    by_name = {kafka.topic(kind): kind for kind in kinds}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in by_name]
    settings = {}
    for response in await admin.describe_configs(resources):
        for code, _, _, name, entries in response.resources:
            if code:
                raise for_code(code)(name)
            settings[by_name[name]] = {entry[0]: entry[1] for entry in entries}
    return settings


async def group_size(kafka: Connection) -> int:
    """How many workers there are. One that has died counts until its session times out."""
    async with admin_client(kafka) as admin:
        [response] = await admin.describe_consumer_groups([kafka.group])
    [(code, _, _, _, _, members, *_)] = response.groups
    return 0 if code else len(members)


async def delete_before(kafka: Connection, kind: str, partition: int, offset: int) -> None:
    async with admin_client(kafka) as admin:
        place = TopicPartition(kafka.topic(kind), partition)
        await admin.delete_records({place: RecordsToDelete(offset)})
