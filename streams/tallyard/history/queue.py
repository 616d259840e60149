"""The jobs that run and wait. A gang or claim that is in no job is listed like one."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple

from tallyard.formats.human import runs
from tallyard.history.views import View
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.jobs import task_name
from tallyard.model.resources import Resources

State = Literal["running", "stopping", "starting", "waiting"]
_ORDER = ("running", "stopping", "starting", "waiting")


class Wait(NamedTuple):
    reason: str
    detail: str
    start: int | None


class QueueRow(View, frozen=True, kw_only=True):
    pool: str
    job: str
    """As `cancel` and `logs` take it. An array's waiting tasks share a row, under its name."""
    tasks: str | None
    """Those tasks' indexes, as in `4-99`."""
    user: str | None
    role: str
    state: State
    members: int
    resources: Resources
    """Of each member."""
    nodes: list[str]
    submitted: int
    run_ms: int | None
    left_ms: int | None
    """Until its time limit, or the end of its grace period."""
    restarts: int
    reason: str | None
    """Why it waits, or why it is being stopped."""
    detail: str | None
    estimated_start: int | None


def queue_rows(
    ledger: Ledger, now: int, wanted: Callable[[ClaimState], bool], most: int | None = None
) -> list[QueueRow]:
    """What runs comes first; then what waits, by priority and arrival."""
    groups: dict[tuple[object, ...], list[ClaimState]] = defaultdict(list)
    for claim in filter(wanted, ledger.claims.values()):
        groups[_group(ledger, claim)].append(claim)
    shown = sorted(groups.values(), key=_place)[:most]
    heads = [members[0] for members in shown if _state(members) == "waiting"]
    waits = _waits(ledger, heads, now) if heads else {}
    return [_row(ledger, each, max(now, ledger.time), waits.get(each[0])) for each in shown]


def _group(ledger: Ledger, claim: ClaimState) -> tuple[object, ...]:
    if (task := claim.task) is None:
        return ("gang", claim.spec.gang.name) if claim.spec.gang else ("claim", claim.name)
    is_fresh = not task.restarts and not any(ledger.claims[name].attempt for name in task.live)
    return (task.job, task.held) if is_fresh else (task,)


def _state(members: list[ClaimState]) -> State:
    if any(member.bound and not member.revoked for member in members):
        return "running"
    if any(member.revoked for member in members):
        return "stopping"
    return "starting" if any(member.grant for member in members) else "waiting"


def _place(members: list[ClaimState]) -> tuple[int, int, int]:
    state, first = _state(members), members[0]
    return _ORDER.index(state), -first.spec.priority * (state == "waiting"), first.arrival


def _row(ledger: Ledger, members: list[ClaimState], now: int, wait: Wait | None) -> QueueRow:
    first, spec = members[0], members[0].spec
    name = spec.gang.name if spec.gang else first.name
    indexes = {m.task.index for m in members if m.task and m.task.index is not None}
    if spec.job is not None:
        name = spec.job.name if len(indexes) > 1 else task_name(spec.job.name, spec.job.index)
    placed = sorted((m.grant for m in members if m.grant), key=lambda grant: grant.rank or 0)
    began = min((member.placed.time for member in members if member.bound), default=None)
    revoke = next((member.revoked for member in members if member.revoked), None)
    ends = revoke.deadline if revoke else _limit(first)
    return QueueRow(
        pool=ledger.pool,
        job=name,
        tasks=runs(indexes) if len(indexes) > 1 else None,
        user=spec.user,
        role=spec.role,
        state=_state(members),
        members=len(members) // (len(indexes) or 1),
        resources=spec.resources,
        nodes=list(dict.fromkeys(grant.node for grant in placed)),
        submitted=min(member.since for member in members),
        run_ms=None if began is None else now - began,
        left_ms=None if ends is None else max(0, ends - now),
        restarts=first.task.restarts if first.task else 0,
        reason=wait.reason if wait else revoke.reason if revoke else None,
        detail=wait.detail if wait else None,
        estimated_start=wait.start if wait else None,
    )


def _limit(claim: ClaimState) -> int | None:
    return claim.placed.time + claim.limit_ms if claim.limit_ms and claim.bound else None


def _waits(ledger: Ledger, claims: list[ClaimState], now: int) -> dict[ClaimState, Wait]:
    from tallyard.engine import Engine  # Loads the kernels.
    from tallyard.history.estimates import estimate_starts

    estimates = estimate_starts(ledger, [claim.name for claim in claims], now)
    scheduler = Engine.of(ledger).scheduler
    return {c: Wait(*scheduler.why_waiting(c), estimates[c.name].start) for c in claims}
