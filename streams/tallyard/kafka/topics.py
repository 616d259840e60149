"""The topics of a deployment: their settings, their creation, and which partition a pool has."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import InvalidReplicationFactorError, TopicAlreadyExistsError, for_code
from aiokafka.partitioner import murmur2
from aiokafka.structs import TopicPartition

from tallyard.errors import TallyardError
from tallyard.kafka.connection import FROM, STALL_SECONDS, Connection
from tallyard.kafka.network.metadata import MetadataRequest, Topic, as_version_1
from tallyard.kafka.network.transport import network_of, with_failover
from tallyard.model.events import INPUT_TOPICS

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 8
DEFAULT_REPLICAS = 3
ALL_TOPICS = ("journal", "snapshots", "commands", "rejected", *INPUT_TOPICS)
"""Those that a deployment needs. Each has a pool on the same partition number."""
JSON_COMMANDS = "commands-json"
_KINDS = (*ALL_TOPICS, "schemas", JSON_COMMANDS)
_KEPT_FOR_EVER = ("journal", "snapshots", "schemas")

_MESSAGE_BYTES = 4 << 20
_LEAST_MESSAGE_BYTES = 1 << 20
_MONTH_MS = 30 * 86_400_000


@lru_cache(maxsize=4096)
def partition_of(pool: str, partitions: int) -> int:
    """Where a pool lives on every topic: what Kafka's Java client gives for that key."""
    return int(murmur2(pool.encode()) & 0x7FFFFFFF) % partitions


def plain_client(kafka: Connection) -> AbstractAsyncContextManager[Any]:
    return kafka.started(with_failover(AIOKafkaAdminClient(**kafka.client_settings())))


@asynccontextmanager
async def admin_client(kafka: Connection) -> AsyncIterator[Any]:
    """The same, for work that must end in time."""
    async with plain_client(kafka) as admin, asyncio.timeout(STALL_SECONDS):
        yield admin


async def describe(
    kafka: Connection, admin: Any, kinds: Iterable[str] | None = _KINDS
) -> dict[str, Topic]:
    """By kind, the topics that exist and that this user may see; for None, all of the prefix."""
    names = None if kinds is None else [*map(kafka.topic, kinds)]
    return by_kind(kafka, (await network_of(admin).ask_metadata(MetadataRequest(names))).topics)


def by_kind(kafka: Connection, topics: Mapping[str, Topic]) -> dict[str, Topic]:
    kinds, start = {kafka.topic(kind): kind for kind in _KINDS}, kafka.topic(FROM)
    kinds |= {name: FROM + name[len(start) :] for name in topics if name[:-1].startswith(start)}
    return {kinds[name]: one for name, one in topics.items() if name in kinds and one.partitions}


def sender_of(kind: str) -> str | None:
    return kind[len(FROM) :] if kind.startswith(FROM) else None


async def existing_topics(
    kafka: Connection, kinds: Iterable[str] | None = _KINDS
) -> dict[str, Topic]:
    async with admin_client(kafka) as admin:
        return await describe(kafka, admin, kinds)


async def partition_counts(kafka: Connection) -> dict[str, int]:
    """By kind, for the topics that exist and that this user may see."""
    return _counts(await existing_topics(kafka))


def _counts(topics: Mapping[str, Topic]) -> dict[str, int]:
    return {kind: len(topic.partitions) for kind, topic in topics.items()}


def least_count(counts: Mapping[str, int]) -> int:
    """The number of partitions that pools live on, unless every topic has been given more."""
    return min([counts[kind] for kind in ALL_TOPICS if kind in counts] or counts.values())


async def ensure_topics(
    kafka: Connection,
    needed: Iterable[str] = ALL_TOPICS,
    partitions: int | None = None,
    replicas: int | None = None,
) -> dict[str, int]:
    """If a needed topic is missing, creates all that are. Returns the partition counts."""
    async with admin_client(kafka) as admin:
        topics = await describe(kafka, admin)
        if all(kind in topics for kind in needed):
            return _counts(topics)
        if "journal" not in topics:
            # It goes first and alone, so that two creators at once agree on the count.
            others = topics.keys() & ALL_TOPICS
            count = least_count(_counts(topics)) if others else partitions or DEFAULT_PARTITIONS
            await _create_journal(kafka, admin, count, replicas)
            topics = await describe(kafka, admin)
        await _create_like_journal(kafka, admin, ALL_TOPICS, topics, replicas=replicas)
        return _counts(await describe(kafka, admin))


async def ensure_optional_topics(
    kafka: Connection, kinds: Collection[str], partitions: int | None = None
) -> None:
    """For those that a deployment can do without. It refuses one with too few partitions."""
    async with admin_client(kafka) as admin:
        topics = await describe(kafka, admin, {*ALL_TOPICS, *kinds})
        for kind, found in _counts(topics).items():
            if kind in kinds and partitions and found < partitions:
                raise TallyardError(shortage(kafka, kind, found, partitions))
        await _create_like_journal(kafka, admin, kinds, topics, partitions)


async def _create_journal(kafka: Connection, admin: Any, count: int, replicas: int | None) -> None:
    """Kafka lists only the brokers that are up, but also gives replicas to one that is away."""
    for tried in [replicas] if replicas else range(DEFAULT_REPLICAS, 0, -1):
        try:
            await _create(kafka, admin, ["journal"], count, tried)
            break
        except _TooFewBrokers:
            if replicas or tried == 1:
                raise
    if not replicas and tried < min(DEFAULT_REPLICAS, len(kafka.addresses())):
        log.warning(
            "the topics get %d replicas, as Kafka knows of no more brokers; "
            "if one is missing, add replicas with kafka-reassign-partitions.sh",
            tried,
        )


async def _create_like_journal(
    kafka: Connection,
    admin: Any,
    kinds: Iterable[str],
    topics: Mapping[str, Topic],
    partitions: int | None = None,
    replicas: int | None = None,
) -> None:
    if not (missing := [kind for kind in kinds if kind not in topics]):
        return
    if "journal" not in topics:
        raise TallyardError(f"{kafka.topic('journal')} is missing, or hidden from this user")
    replicas = replicas or len(topics["journal"].partitions[0].replicas)
    await _create(kafka, admin, missing, partitions or least_count(_counts(topics)), replicas)


def settings_for(kind: str, replicas: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(-1 if kind in _KEPT_FOR_EVER else _MONTH_MS),
        "retention.bytes": "-1",
        "max.message.bytes": str(_MESSAGE_BYTES * (4 if kind == JSON_COMMANDS else 1)),
        # The broker's clock, so that a producer's can neither reorder input nor expire it.
        "message.timestamp.type": "LogAppendTime",
        "min.insync.replicas": str(least_in_sync(replicas)),
        "unclean.leader.election.enable": "false",
    }


def least_in_sync(replicas: int) -> int:
    return replicas // 2 + 1 if replicas > 2 else 1


class _TooFewBrokers(TallyardError):
    """For the replicas that were asked for."""


async def _create(
    kafka: Connection, admin: Any, kinds: list[str], partitions: int, replicas: int
) -> None:
    topics = [
        NewTopic(kafka.topic(kind), partitions, replicas, None, settings_for(kind, replicas))
        for kind in kinds
    ]
    answer = await admin.create_topics(topics)
    for name, code, message in answer.topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            few = for_code(code) is InvalidReplicationFactorError
            raise (_TooFewBrokers if few else TallyardError)(
                f"topics named {kafka.prefix}.* are missing, or hidden from this user, and "
                f"{name} cannot be created: {message or for_code(code).__name__}"
            )
    while len(await describe(kafka, admin, kinds)) < len(kinds):
        await asyncio.sleep(0.05)


def missing_text(kafka: Connection, kind: str) -> str:
    worker = "tallyard worker" + " --json-commands" * (kind == JSON_COMMANDS)
    return f"{kafka.topic(kind)} is missing; `{worker}` creates it when it starts"


def shortage(kafka: Connection, kind: str, found: int, count: int) -> str:
    """For a topic with too few partitions."""
    topic, harm = kafka.topic(kind), ", so no worker reads it" * kind.startswith(FROM)
    return (
        f"pools live on {count} partitions, but {topic} has {found}{harm}; run "
        f"`kafka-topics.sh --alter --topic {topic} --partitions {count}`"
    )


async def topic_faults(kafka: Connection, count: int = 1) -> list[str]:
    """What could lose or reorder data, each with its remedy. Pools live on `count` partitions."""
    async with admin_client(kafka) as admin:
        topics = await describe(kafka, admin, (*ALL_TOPICS, JSON_COMMANDS))
        settings = await topic_settings(kafka, admin, topics.keys() & ALL_TOPICS)
    faults = [missing_text(kafka, kind) for kind in ALL_TOPICS if kind not in topics]
    faults += [
        shortage(kafka, kind, found, count)
        for kind, found in _counts(topics).items()
        if found < count
    ]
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


async def topic_settings(
    kafka: Connection, admin: Any, kinds: Iterable[str]
) -> dict[str, dict[str, str]]:
    by_name = {kafka.topic(kind): kind for kind in kinds}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in by_name]
    settings = {}
    for response in await admin.describe_configs(resources) if resources else ():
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

        async def this_topic_only() -> Any:
            return as_version_1(
                await network_of(admin).ask_metadata(MetadataRequest([place.topic]))
            )

        admin._get_cluster_metadata = this_topic_only  # It would list the whole cluster.
        await admin.delete_records({place: RecordsToDelete(offset)})
