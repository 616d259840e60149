"""Kafka's ACLs on topics: what this login may do, and what senders are given."""

from collections.abc import Iterable
from shlex import quote
from typing import Any, NamedTuple

from aiokafka.errors import for_code
from aiokafka.protocol.admin import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest

from tallyard.errors import TallyardError
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.network.metadata import MetadataRequest, Topic
from tallyard.kafka.network.transport import network_of
from tallyard.kafka.topics import admin_client, by_kind, sender_of

OPERATIONS = {"All": 2, "Read": 3, "Write": 4, "Delete": 6, "DescribeConfigs": 10}
SENDERS_READ = ("commands", "journal", "snapshots", "schemas")
_ANY, _TOPIC, _LITERAL, _PREFIXED, _ALLOW = 1, 2, 3, 4, 3
_SECURITY_DISABLED, _NOT_AUTHORIZED = 54, 31


class NoAuthorizer(TallyardError):
    """Kafka enforces no ACLs at all."""


class MayNotManage(TallyardError):
    """This login may not see or change ACLs."""


class Acl(NamedTuple):
    principal: str
    operation: int
    topic: str
    is_prefix: bool = False
    allows: bool = True

    def covers_writing(self, topic: str) -> bool:
        matches = topic.startswith(self.topic) if self.is_prefix else self.topic in ("*", topic)
        return matches and self.operation in (OPERATIONS["Write"], OPERATIONS["All"])

    def command(self, action: str) -> str:
        [operation] = [name for name, code in OPERATIONS.items() if code == self.operation]
        return (
            f"kafka-acls.sh --bootstrap-server BROKER --{action} --allow-principal "
            f"{quote(self.principal)} --operation {operation} --topic {self.topic}"
        )


def allows(topic: Topic, operation: str) -> bool:
    return not topic.error and bool(topic.operations >> OPERATIONS[operation] & 1)


async def topics_with_rights(
    kafka: Connection, admin: Any, kinds: Iterable[str] | None
) -> dict[str, Topic]:
    """By kind, those that this login may see; for None, all of the prefix."""
    request = MetadataRequest(None if kinds is None else [*map(kafka.topic, kinds)], rights=True)
    return by_kind(kafka, (await network_of(admin).ask_metadata(request)).topics)


async def own_sender(kafka: Connection) -> str | None:
    """The sender that this login is, if it may write that one's topic and not the claims."""
    if not (kafka.sasl_user or kafka.cert_file):
        return None
    async with admin_client(kafka) as admin:
        claims = (await topics_with_rights(kafka, admin, ["claims"])).get("claims")
        if claims and allows(claims, "Write"):
            return None
        topics = await topics_with_rights(kafka, admin, None)
    writable = [kind for kind, topic in topics.items() if allows(topic, "Write")]
    names = sorted(filter(None, map(sender_of, writable)))
    if len(names) < len(writable) or not names:
        return None
    if len(names) > 1 and kafka.sasl_user not in names:
        raise TallyardError(f"this login may send as {' or '.join(names[:5])}; give --sender")
    return names[0] if len(names) == 1 else kafka.sasl_user


def sender_acls(kafka: Connection, name: str, principal: str) -> list[Acl]:
    reads = [Acl(principal, OPERATIONS["Read"], kafka.topic(kind)) for kind in SENDERS_READ]
    return [Acl(principal, OPERATIONS["Write"], kafka.topic(FROM + name)), *reads]


async def add_acls(admin: Any, acls: Iterable[Acl]) -> None:
    for acl in acls:
        answer = await admin._send_request(CreateAclsRequest(*_fields(acl)))
        _check(*answer.creation_responses[0])


async def remove_acls(admin: Any, acls: Iterable[Acl]) -> None:
    for acl in acls:
        answer = await admin._send_request(DeleteAclsRequest(*_fields(acl)))
        _check(*answer.filter_responses[0][:2])


async def topic_acls(admin: Any) -> list[Acl]:
    answer = await admin._send_request(
        DescribeAclsRequest(_TOPIC, None, _ANY, None, None, _ANY, _ANY)
    )
    _check(answer.error_code, answer.error_message)
    return [
        Acl(principal, operation, name, pattern == _PREFIXED, permission == _ALLOW)
        for _, name, pattern, entries in answer.resources
        for principal, host, operation, permission in entries
        if permission == _ALLOW or host == "*"
    ]


def _fields(acl: Acl) -> tuple[object, ...]:
    return _TOPIC, acl.topic, _LITERAL, acl.principal, "*", acl.operation, _ALLOW


def _check(code: int, message: str | None) -> None:
    if code == _SECURITY_DISABLED:
        raise NoAuthorizer("Kafka has no authorizer, so anyone can write any topic, as any sender")
    if code == _NOT_AUTHORIZED:
        raise MayNotManage("this login may not manage ACLs")
    if code:
        raise TallyardError(f"Kafka refused an ACL: {message or for_code(code).__name__}")
