"""Asks the brokers what this login may do. Nothing is written, and no worker is fenced."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Literal, NamedTuple

from aiokafka.admin import NewTopic
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    GroupCoordinatorNotAvailableError,
    KafkaError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
    for_code,
)
from aiokafka.protocol.admin import DescribeGroupsRequest_v3, DescribeGroupsResponse_v3
from aiokafka.protocol.api import Request

from tallyard.kafka.acls import OPERATIONS, allows
from tallyard.kafka.connection import Connection
from tallyard.kafka.network.metadata import MetadataRequest, Topic
from tallyard.kafka.network.transport import network_of
from tallyard.kafka.producers import transactional_id
from tallyard.kafka.topics import ALL_TOPICS
from tallyard.operations.finding import Finding

User = Literal["worker", "operator", "producer", "consumer", "auditor", "sender"]

_TO_READ: dict[str, tuple[str, ...]] = dict.fromkeys(ALL_TOPICS, ("Read", "DescribeConfigs"))
_TO_RUN = dict.fromkeys(ALL_TOPICS, ("Read", "Write", "DescribeConfigs"))
TOPIC_RIGHTS: dict[User, dict[str, tuple[str, ...]]] = {
    "worker": _TO_RUN | {"snapshots": (*_TO_RUN["snapshots"], "Delete")},
    "operator": _TO_READ | {kind: _TO_RUN[kind] for kind in ("policy", "nodes")},
    "producer": dict.fromkeys(("nodes", "claims", "usage"), ("Write",)),
    "consumer": {"commands": ("Read",)},
    "auditor": _TO_READ,
    "sender": dict.fromkeys(("commands", "journal", "snapshots"), ("Read",)),
}
_TRANSACTION_COORDINATOR = 1


class _GroupsStruct(DescribeGroupsRequest_v3):  # type: ignore[misc]
    """aiokafka reads the answer as version 2, and so drops the allowed operations."""

    RESPONSE_TYPE = DescribeGroupsResponse_v3


class _GroupsRequest(Request[_GroupsStruct]):  # type: ignore[misc]
    API_KEY = 15

    def __init__(self, group: str) -> None:
        self._group = group

    def build(self, struct: Any) -> Any:
        return struct([self._group], True)


class Group(NamedTuple):
    state: str
    members: int
    operations: int


async def describe_group(kafka: Connection, admin: Any) -> Group | None:
    """The workers' group; None if it is hidden from this login."""
    while True:  # A new cluster takes a moment to choose a coordinator; `admin` has a deadline.
        try:
            coordinator = await admin.find_coordinator(kafka.group)
            answer = await admin._send_request(_GroupsRequest(kafka.group), coordinator)
            code, _, state, _, _, members, operations = answer.groups[0]
            if code:
                raise for_code(code)(kafka.group)
            return Group(state, len(members), operations)
        except GroupAuthorizationFailedError:
            return None
        except KafkaError as error:
            if not error.retriable:
                raise
        await asyncio.sleep(0.1)


async def describe_topics(kafka: Connection, admin: Any) -> dict[str, Topic]:
    """By kind: the error code, partitions and allowed operations of each topic."""
    kinds = {kafka.topic(kind): kind for kind in ALL_TOPICS}
    found = await network_of(admin).ask_metadata(MetadataRequest(list(kinds), rights=True))
    return {kinds[name]: topic for name, topic in found.topics.items()}


async def check_rights(
    kafka: Connection, admin: Any, user: User, topics: dict[str, Topic]
) -> list[Finding]:
    """`topics` leaves out those that are known to be missing."""
    lacking = []
    for kind, needed in TOPIC_RIGHTS[user].items():
        if absent := [
            right for right in needed if kind in topics and not allows(topics[kind], right)
        ]:
            lacking.append((absent, f"--topic {kafka.topic(kind)}"))
    if user == "worker":
        lacking += [lack async for lack in _further_lacks(kafka, admin, topics)]
    found = [_lack(kafka, rights, resource) for rights, resource in lacking]
    return found or [Finding("rights", "ok", f"enough for the {user}")]


async def _further_lacks(
    kafka: Connection, admin: Any, topics: dict[str, Topic]
) -> AsyncIterator[tuple[list[str], str]]:
    by_prefix = "--resource-pattern-type prefixed"
    if missing := [NewTopic(kafka.topic(kind), 1, 1) for kind in ALL_TOPICS if kind not in topics]:
        answer = await admin.create_topics(missing, validate_only=True)
        if any(code == TopicAuthorizationFailedError.errno for _, code, _ in answer.topic_errors):
            yield ["Create"], f"--topic {kafka.prefix}. {by_prefix}"
    group = await describe_group(kafka, admin)
    if group is None or not group.operations >> OPERATIONS["Read"] & 1:
        yield ["Read"], f"--group {kafka.group}"
    try:
        # This needs only Describe, which Write implies. Proving Write would fence a worker.
        await admin.find_coordinator(transactional_id(kafka, 0), _TRANSACTION_COORDINATOR)
    except TransactionalIdAuthorizationFailed:
        names = transactional_id(kafka, 0).removesuffix("0")
        yield ["Write"], f"--transactional-id {names} {by_prefix}"
    except GroupCoordinatorNotAvailableError:
        pass  # Rights are checked first.


def _lack(kafka: Connection, rights: list[str], resource: str) -> Finding:
    what = " ".join(resource.removeprefix("--").split()[:2]) + "*" * ("prefixed" in resource)
    operations = " ".join(f"--operation {right}" for right in rights)
    principal = f"User:{kafka.sasl_user or 'NAME'}"
    remedy = f"run `kafka-acls.sh --add --allow-principal {principal} {operations} {resource}`"
    return Finding("rights", "failed", f"no {', '.join(rights)} on {what}", remedy)
