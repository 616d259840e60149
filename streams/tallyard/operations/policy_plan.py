"""What it takes to bring a pool to a policy, and sending that."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from tallyard.client import Client
from tallyard.history.roles import roles_view
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import read_entries
from tallyard.kafka.reader import open_topic
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Reject
from tallyard.model.events import SetPool, SetRole
from tallyard.model.record import Record
from tallyard.model.settings import Settings
from tallyard.operations.policy_file import Policy

Step = SetPool | SetRole
_ROLE_FIELDS = ("weight", "guarantee", "limit")


class Change(msgspec.Struct):
    role: str | None
    """None for a setting of the pool."""
    field: str
    before: Any
    after: Any


class Plan(msgspec.Struct):
    pool: str
    is_new: bool
    changes: list[Change]
    events: list[Step]
    warnings: list[str]


class Outcome(msgspec.Struct):
    result: Literal["unchanged", "not sent", "sent", "applied", "rejected"]
    rejected: list[str] = []


def plan(policy: Policy, ledger: Ledger, prune: bool) -> Plan:
    """Applies the events to `ledger` as well, to find what they would leave unmeetable."""
    made = Plan(policy.pool, not ledger.round_seq, [], [], [])
    wanted = asdict(Settings()) if prune else {}
    given = asdict(policy.settings)
    wanted |= {name: given[name] for name in Settings.__struct_fields__ if given[name] is not None}
    if changes := list(_changes(None, asdict(ledger.settings), wanted)):
        made.changes += changes
        made.events.append(SetPool(pool=policy.pool, **{c.field: c.after for c in changes}))
    roles = {role.role: role for role in policy.roles}
    for name in sorted({*roles, *(ledger.roles if prune else ())}):
        unset = SetRole(pool=policy.pool, role=name)
        before = (name in ledger.roles and ledger.roles[name].spec) or unset
        after = roles.get(name, unset)
        fields = {field: getattr(after, field) for field in _ROLE_FIELDS}
        if changes := list(_changes(name, asdict(before), fields)):
            made.changes += changes
            made.events.append(after)
    for event in made.events:
        if isinstance(event, SetRole):
            ledger.apply_event(event)
    made.warnings += roles_view(ledger).warnings
    return made


def _changes(role: str | None, now: dict[str, Any], wanted: dict[str, Any]) -> Iterator[Change]:
    return (Change(role, name, now[name], new) for name, new in wanted.items() if now[name] != new)


async def carry_out(kafka: Connection, steps: Sequence[Step], seconds: float) -> Outcome:
    """Sends the events, and watches the journal so long for a worker to take them."""
    run = f"apply-{uuid.uuid4().hex}"
    unseen = {f"{run}-{n}": replace(step, id=f"{run}-{n}") for n, step in enumerate(steps)}
    rejected: list[str] = []
    count = (await ensure_topics(kafka, ["policy", "journal"]))["journal"]
    async with open_topic(kafka, "journal", partitions=count) as journal:
        ends = await journal.ends()
        starts = {n: ends[n] for n in {partition_of(step.pool, count) for step in steps}}
        async with Client(kafka) as client:
            await client.send(*unseen.values())
        with suppress(TimeoutError):
            entries = read_entries(journal, starts, None)
            async with asyncio.timeout(seconds), aclosing(entries):
                while unseen:
                    if isinstance(record := (await anext(entries)).item, Record):
                        rejected += _rejections(record, unseen)
    return Outcome("rejected" if rejected else "sent" if unseen else "applied", rejected)


def _rejections(record: Record, unseen: dict[str, Step]) -> list[str]:
    reasons = {c.event: c.reason for c in record.commands if isinstance(c, Reject)}
    found = []
    for position, event in enumerate(record.events):
        if (step := unseen.pop(event.id or "", None)) and position in reasons:
            what = f"role {step.role}" if isinstance(step, SetRole) else "settings"
            found.append(f"{what} of pool {step.pool}: {reasons[position]}")
    return found
