"""Whether the topics would survive the loss of a broker, and keep their order."""

from collections.abc import Iterator, Mapping

from tallyard.kafka.connection import Connection
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.topics import DEFAULT_REPLICAS, least_in_sync
from tallyard.model.events import INPUT_TOPICS
from tallyard.operations.finding import Finding


def check_replication(
    kafka: Connection,
    topics: Mapping[str, Topic],
    settings: Mapping[str, Mapping[str, str]],
    brokers: int,
) -> Iterator[Finding]:
    """Both maps are by kind. `settings` is empty if this login may not see them."""
    found = [*_check_health(topics, settings), *_check_settings(kafka, topics, settings)]
    yield from found
    copies = {kind: _replicas(topic) for kind, topic in topics.items()}
    least, count = min(copies.values()), min(len(topic.partitions) for topic in topics.values())
    summary = f"{len(topics)} found, with {count} partitions and {least} replica{'s' * (least > 1)}"
    if few := [kind for kind, n in copies.items() if n < min(brokers, DEFAULT_REPLICAS)]:
        message = f"{_names(kafka, few)}: only {least} of {brokers} brokers keep a replica"
        yield Finding(
            "topics", "warning", message, "add replicas with kafka-reassign-partitions.sh"
        )
    elif least < DEFAULT_REPLICAS:
        remedy = "for production, keep 3 on 3 brokers: a lost disk can lose the journal"
        yield Finding("topics", "warning", summary, remedy)
    elif not found:
        yield Finding("topics", "ok", summary)


def _check_health(
    topics: Mapping[str, Topic], settings: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
    partitions = [(kind, one) for kind, topic in topics.items() for one in topic.partitions]
    needed = {kind: int(found["min.insync.replicas"]) for kind, found in settings.items()}
    remedy = "start the brokers that hold them"
    if leaderless := sum(one.leader < 0 for _, one in partitions):
        yield Finding("topics", "failed", f"{leaderless} partitions have no leader", remedy)
    elif short := sum(len(one.in_sync) < needed.get(kind, 1) for kind, one in partitions):
        message = f"{short} partitions have too few replicas in sync to take a write"
        yield Finding("topics", "failed", message, remedy)
    elif behind := sum(len(one.in_sync) < len(one.replicas) for _, one in partitions):
        message = f"{behind} partitions have a replica that is out of step"
        yield Finding("topics", "warning", message, "look for a broker that is down or slow")


def _check_settings(
    kafka: Connection, topics: Mapping[str, Topic], settings: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
    for kind, found in settings.items():
        topic, needed, harms = kafka.topic(kind), least_in_sync(_replicas(topics[kind])), []
        if int(found["min.insync.replicas"]) < needed:
            harms.append(
                ("min.insync.replicas", str(needed), "one disk can lose what is committed")
            )
        if kind in INPUT_TOPICS and found["message.timestamp.type"] != "LogAppendTime":
            harm = "a producer's clock can reorder or expire input"
            harms.append(("message.timestamp.type", "LogAppendTime", harm))
        for name, safe, harm in harms:
            remedy = f"run `kafka-configs.sh --alter --topic {topic} --add-config {name}={safe}`"
            yield Finding(
                "topics", "warning", f"{topic} has {name}={found[name]}, so {harm}", remedy
            )


def _replicas(topic: Topic) -> int:
    return min(len(one.replicas) for one in topic.partitions)


def _names(kafka: Connection, kinds: list[str]) -> str:
    return kafka.topic(kinds[0]) + f" and {len(kinds) - 1} more" * (len(kinds) > 1)
