"""What it takes to bring a pool to a policy, and sending that."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from tallyard.client import Client
from tallyard.history.roles import roles_view
from tallyard.history.shortfalls import devices_alone
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import read_entries
from tallyard.kafka.reader import open_topic
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Reject
from tallyard.model.events import NodeDrain, NodeUndrain, SetPool, SetRole, SetSender, Window
from tallyard.model.record import Record
from tallyard.model.settings import Settings
from tallyard.operations.policy_file import Policy

Step = SetPool | SetRole | SetSender | Window | NodeDrain | NodeUndrain
_ROLE_FIELDS = ("weight", "guarantee", "limit", "selector", "tolerations", "max_run_ms")
_WINDOW_FIELDS = ("nodes", "start", "until", "role", "evict", "reason")
_SENDER_FIELDS = ("roles", "admin", "max_waiting", "gone")


class Change(msgspec.Struct, omit_defaults=True):
    role: str | None
    """None for a setting of the pool, or a sender."""
    field: str
    before: Any
    after: Any
    window: str | None = None
    sender: str | None = None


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
    _plan_roles(
        made, policy, ledger, prune, (asdict(ledger.settings) | wanted)["declared_roles_only"]
    )
    _plan_windows(made, policy, ledger, prune)
    _plan_senders(made, policy, ledger, prune)
    for event in made.events:
        if isinstance(event, SetRole):
            ledger.apply_event(event)
            made.warnings += filter(None, [devices_alone(event)])
    made.warnings += roles_view(ledger).warnings
    return made


def _plan_roles(made: Plan, policy: Policy, ledger: Ledger, prune: bool, declare: bool) -> None:
    """With `declare`, it matters whether a role is set at all, even to nothing but defaults."""
    roles, declared = {role.role: role for role in policy.roles}, ledger.tree.declared
    for name in sorted({*roles, *((*ledger.roles, *declared) if prune else ())}):
        spec = ledger.roles[name].spec if name in ledger.roles else None
        unset = SetRole(pool=policy.pool, role=name, gone=declare)
        after = roles.get(name, unset)
        before = asdict(spec or unset) | {"declared": name in declared or spec is not None}
        fields = {field: getattr(after, field) for field in _ROLE_FIELDS}
        fields |= {"declared": name in roles} if declare else {}
        if changes := list(_changes(name, before, fields)):
            made.changes += changes
            made.events.append(after)


def _plan_senders(made: Plan, policy: Policy, ledger: Ledger, prune: bool) -> None:
    wanted = {sender.name: sender for sender in policy.senders}
    for name in sorted({*wanted, *(ledger.senders if prune else ())}):
        unset = SetSender(pool=policy.pool, name=name, gone=True)
        before, after = ledger.senders.get(name, unset), wanted.get(name, unset)
        fields = {field: getattr(after, field) for field in _SENDER_FIELDS}
        if changes := [replace(one, sender=name) for one in _changes(None, asdict(before), fields)]:
            made.changes += changes
            made.events.append(after)


def _plan_windows(made: Plan, policy: Policy, ledger: Ledger, prune: bool) -> None:
    """`tallyard drain` makes windows too, so only a document with `windows` prunes them."""
    if policy.windows is None:
        return
    wanted = {window.window: window for window in policy.windows}
    for name in sorted(ledger.windows.keys() - wanted.keys()) if prune else ():
        made.changes.append(Change(None, "gone", False, True, window=name))
        made.events.append(Window(pool=policy.pool, window=name, gone=True))
    for name, after in wanted.items():
        if name not in ledger.windows and (after.until or math.inf) <= time.time() * 1000:
            made.warnings.append(f"window {name} is over, and is left out")
            continue
        before = asdict(ledger.windows.get(name) or Window(window=name, gone=True))
        fields = {field: getattr(after, field) for field in _WINDOW_FIELDS}
        for change in (changes := list(_changes(None, before, fields))):
            field = "from" if change.field == "start" else change.field
            made.changes.append(replace(change, field=field, window=name))
        made.events += [after] * bool(changes)


def _changes(role: str | None, now: dict[str, Any], wanted: dict[str, Any]) -> Iterator[Change]:
    return (Change(role, name, now[name], new) for name, new in wanted.items() if now[name] != new)


async def carry_out(kafka: Connection, steps: Sequence[Step], seconds: float) -> Outcome:
    """Sends the events, and watches the journal so long for a worker to take them."""
    # A sender can read the journal and give any id, so none may follow from another.
    marked = (replace(step, id=f"apply-{uuid.uuid4().hex}") for step in steps)
    unseen = {str(step.id): step for step in marked}
    rejected: list[str] = []
    await ensure_topics(kafka, ["policy", "journal"])
    async with open_topic(kafka, "journal") as journal:
        ends, count = await journal.ends(), journal.partitions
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
            what = f"window {step.window}" if isinstance(step, Window) else what
            what = f"sender {step.name}" if isinstance(step, SetSender) else what
            found.append(f"{what} of pool {step.pool}: {reasons[position]}")
    return found
