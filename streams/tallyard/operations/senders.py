"""Gives senders their topics and rights, takes the rights back, and checks that they are apart."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from tallyard.kafka.acls import (
    OPERATIONS,
    Acl,
    MayNotManage,
    NoAuthorizer,
    add_acls,
    allows,
    remove_acls,
    sender_acls,
    topic_acls,
    topics_with_rights,
)
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.reader import pool_partitions
from tallyard.kafka.topics import (
    ALL_TOPICS,
    admin_client,
    ensure_optional_topics,
    ensure_topics,
    sender_of,
    shortage,
)
from tallyard.operations.finding import Finding

_TRUSTED = (*ALL_TOPICS, "schemas")
_MOST_NAMED = 20


class Access(msgspec.Struct):
    """What became of senders' ACLs."""

    warning: str | None = None
    commands: list[str] = []
    """For someone with more rights to run."""


def principal_of(name: str) -> str:
    return f"User:{name}"


async def admit(
    kafka: Connection, principals: Mapping[str, str], set_acls: bool = True, is_named: bool = False
) -> Access:
    """`principals` is by sender. All of it is safe to repeat.

    Unless `is_named` by the operator, each is a guess, and gives way to its topic's writers.
    """
    await ensure_topics(kafka, ["journal"])
    count = await pool_partitions(kafka)
    await ensure_optional_topics(kafka, [FROM + name for name in principals], count)

    async def add(admin: Any) -> None:
        own = {} if is_named else _own_topics(kafka, await topic_acls(admin))
        for name, principal in principals.items():
            for who in _writers(kafka, name, own) or [principal]:
                await add_acls(admin, sender_acls(kafka, name, who))

    acls = [acl for name, who in principals.items() for acl in sender_acls(kafka, name, who)]
    return await _change(kafka, add if set_acls else None, [acl.command("add") for acl in acls])


async def dismiss(kafka: Connection, name: str, principal: str, set_acls: bool = True) -> Access:
    """From every login that may write its topic. That stays, for the audit."""

    async def remove(admin: Any) -> None:
        own = _own_topics(kafka, await topic_acls(admin))
        for who in _writers(kafka, name, own):
            write, *reads = sender_acls(kafka, name, who)
            await remove_acls(admin, [write, write._replace(operation=OPERATIONS["All"])])
            if own[who] == {write.topic}:
                await remove_acls(admin, reads)

    commands = [acl.command("remove") for acl in sender_acls(kafka, name, principal)]
    return await _change(kafka, remove if set_acls else None, commands)


async def _change(
    kafka: Connection, change: Callable[[Any], Awaitable[None]] | None, commands: list[str]
) -> Access:
    if change is None:
        return Access(None, commands)
    try:
        async with admin_client(kafka) as admin:
            await change(admin)
    except (NoAuthorizer, MayNotManage) as error:
        return Access(str(error), commands)
    return Access()


def _writers(kafka: Connection, name: str, own: Mapping[str, set[str]]) -> list[str]:
    return sorted(who for who, topics in own.items() if kafka.topic(FROM + name) in topics)


def _own_topics(kafka: Connection, acls: Iterable[Acl]) -> dict[str, set[str]]:
    """By principal, the senders' topics that an ACL of their own lets it write."""
    found: dict[str, set[str]] = {}
    for acl in acls:
        if acl.allows and acl.topic.startswith(kafka.topic(FROM)) and acl.covers_writing(acl.topic):
            found.setdefault(acl.principal, set()).add(acl.topic)
    return found


async def check_senders(kafka: Connection, is_sender: bool) -> list[Finding]:
    """With `is_sender`, of this login itself. Nothing for a deployment that has no senders."""
    async with admin_client(kafka) as admin:
        topics = await topics_with_rights(kafka, admin, None)
        kinds = [kind for kind in topics if sender_of(kind)]
        if is_sender:
            return [
                *_check_login(kafka, [kind for kind in topics if allows(topics[kind], "Write")])
            ]
        if not kinds:
            return []
        counts = {kind: len(topic.partitions) for kind, topic in topics.items()}
        count = await pool_partitions(kafka) or 0
        found = [
            Finding.of_fault("senders", shortage(kafka, kind, counts[kind], count))
            for kind in kinds
            if counts[kind] < count
        ]
        found += await _check_acls(kafka, admin, kinds)
    return found[:_MOST_NAMED] or [
        Finding("senders", "ok", f"{len(kinds)} found; none may write a trusted topic")
    ]


async def _check_acls(kafka: Connection, admin: Any, kinds: list[str]) -> list[Finding]:
    try:
        acls = await topic_acls(admin)
    except NoAuthorizer as error:
        return [Finding("senders", "warning", str(error), "see docs/security.md")]
    except MayNotManage:
        message = "this login may not see ACLs, so senders' rights are not checked"
        remedy = (
            "give it Describe on the cluster, or run `doctor --as sender` with each one's login"
        )
        return [Finding("senders", "warning", message, remedy)]
    found = []
    for principal, own in sorted(_own_topics(kafka, acls).items()):
        theirs = [acl for acl in acls if acl.principal in (principal, "User:*")]
        namesake = kafka.topic(FROM + principal.removeprefix("User:"))
        first = namesake if namesake in own else min(own)
        others = (topic for topic in map(kafka.topic, (*_TRUSTED, *kinds)) if topic != first)
        also = [
            x for x in others if {acl.allows for acl in theirs if acl.covers_writing(x)} == {True}
        ]
        if also:
            found.append(_overreach(f"{principal}, who writes {first},", also))
    return found


def _check_login(kafka: Connection, writable: list[str]) -> Iterator[Finding]:
    own = FROM + (kafka.sender or kafka.sasl_user or "")
    if own not in writable and not kafka.sender:
        own = next(filter(sender_of, writable), own)
    if own not in writable:
        message = f"this login may not write {kafka.topic(own)}"
        yield Finding("senders", "failed", message, "an operator runs `tallyard sender add`")
    elif others := [kafka.topic(kind) for kind in writable if kind != own]:
        yield _overreach("this login", others)
    else:
        yield Finding("senders", "ok", f"this login may write {kafka.topic(own)}, and no other")


def _overreach(who: str, topics: list[str]) -> Finding:
    named = ", ".join(topics[:4]) + f" and {len(topics) - 4} more" * (len(topics) > 4)
    remedy = "take that right away: with it, a sender can pass for others"
    return Finding("senders", "warning", f"{who} can also write {named}", remedy)
