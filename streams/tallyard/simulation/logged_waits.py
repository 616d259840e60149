"""Runs a batch system's logged jobs, and sets their waits beside those that the log records."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tallyard.errors import TallyardError
from tallyard.formats.events import Round
from tallyard.formats.job_logs.job import LoggedJob
from tallyard.formats.traces import GPU
from tallyard.model.commands import Bind, Reject, Revoke
from tallyard.model.events import InputEvent
from tallyard.percentiles import percentile
from tallyard.simulation.closed_loop import ClosedLoop


class Waits(msgspec.Struct, frozen=True):
    mean_ms: int
    p50_ms: int
    p90_ms: int
    max_ms: int


class Group(msgspec.Struct, frozen=True):
    name: str
    jobs: int
    recorded: Waits
    simulated: Waits


class WaitComparison(msgspec.Struct, frozen=True):
    """Both sides count the same jobs: those that started in the log and in the simulation."""

    total: Group | None
    by_account: list[Group]
    by_size: list[Group]
    never_started: list[str]
    """Jobs that the simulation rejected, or left waiting for ever."""
    no_recorded_wait: list[str]
    """Jobs that ran in the simulation, but whose start the log does not give."""
    revoked: int
    """Jobs that lost their nodes to another. They are not run again."""


class _Started(NamedTuple):
    job: LoggedJob
    recorded: int
    simulated: int


def compare_waits(
    jobs: Sequence[LoggedJob],
    opening: Sequence[InputEvent],
    pool: str,
    advance: Callable[[int], None],
) -> WaitComparison:
    """`opening` has the nodes and the policy. A job comes, and its wait begins, once eligible."""
    if all(job.started is None for job in jobs):
        raise TallyardError("the log has no job with a start, so there are no waits to compare")
    owners: dict[str, LoggedJob] = {}
    starts: dict[str, int] = {}
    revoked: set[str] = set()
    for record in ClosedLoop(release_after_ms=None).run(_rounds(jobs, opening, pool, owners)):
        for command in record.commands:
            if type(command) is Bind and (name := owners[command.claim].name) not in starts:
                starts[name] = command.time
                advance(1)
            elif type(command) is Revoke and command.reason != "time_limit":
                revoked.add(owners[command.claim].name)
            elif type(command) is Reject and command.claim is None:
                raise TallyardError(command.reason)
    started = [
        _Started(job, max(0, job.started - job.eligible), starts[job.name] - job.eligible)
        for job in jobs
        if job.started is not None and job.name in starts
    ]
    return WaitComparison(
        total=_group("(all)", started) if started else None,
        by_account=_groups(started, lambda job: (0, job.account or "*")),
        by_size=_groups(started, _size),
        never_started=[job.name for job in jobs if job.name not in starts],
        no_recorded_wait=[job.name for job in jobs if job.started is None and job.name in starts],
        revoked=len(revoked),
    )


def _rounds(
    jobs: Sequence[LoggedJob],
    opening: Sequence[InputEvent],
    pool: str,
    owners: dict[str, LoggedJob],
) -> Iterator[Round]:
    when = attrgetter("eligible")
    yield Round(pool, min(map(when, jobs)), tuple(opening))
    for time, group in groupby(sorted(jobs, key=when), when):
        claims = [(replace(claim, time=time), job) for job in group for claim in job.claims(pool)]
        owners.update((claim.claim, job) for claim, job in claims)
        yield Round(pool, time, tuple(claim for claim, _ in claims))


def _size(job: LoggedJob) -> tuple[int, str]:
    """Its place in the table, and its class, which runs to the next power of two."""
    gpus = job.amount(GPU)
    power = ((gpus or job.amount("cpu")) - 1).bit_length()
    least, most = 2**power // 2 + 1, 2**power
    count = f"{least}-{most}" if least < most else str(most)
    return power + 100 * bool(gpus), f"{count} {'GPU' if gpus else 'CPU'}{'s' * (most > 1)}"


def _groups(started: list[_Started], key: Callable[[LoggedJob], tuple[int, str]]) -> list[Group]:
    groups: dict[tuple[int, str], list[_Started]] = defaultdict(list)
    for each in started:
        groups[key(each.job)].append(each)
    return [_group(name, groups[order, name]) for order, name in sorted(groups)]


def _group(name: str, started: list[_Started]) -> Group:
    recorded = _waits(sorted(each.recorded for each in started))
    return Group(name, len(started), recorded, _waits(sorted(each.simulated for each in started)))


def _waits(ordered: list[int]) -> Waits:
    return Waits(sum(ordered) // len(ordered), *(percentile(ordered, n) for n in (50, 90, 100)))
