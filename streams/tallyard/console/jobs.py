"""A pool's jobs by user: the live ones from its ledger, and those that ended from the store."""

from collections import Counter, defaultdict, deque
from itertools import islice
from typing import NamedTuple

from tallyard.console.store import EndFilter, Store
from tallyard.console.views import JobList, JobsState, LiveJob, UserJobs
from tallyard.history.describe import as_of
from tallyard.history.ended_jobs import EndedRow, ended_jobs
from tallyard.ledger.job import JobState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import JobEnd
from tallyard.model.record import Record

MOST_USERS = 200


class JobFilter(NamedTuple):
    user: str | None
    state: JobsState | None
    text: str
    array: str | None
    since: int


class JobEnds:
    """Gives the rows of `queue --ended`, a round at a time."""

    def __init__(self) -> None:
        self._unread: deque[Record] = deque()
        self._rows = ended_jobs(iter(self._unread.popleft, None))

    def in_round(self, record: Record) -> list[EndedRow]:
        if any(getattr(each, "job", None) for each in (*record.events, *record.commands)):
            self._unread.append(record)
        # There is one row for each `job_end`, so it never reads past this round.
        return list(islice(self._rows, sum(type(each) is JobEnd for each in record.commands)))


def job_list(
    ledger: Ledger, store: Store, now: int, wanted: JobFilter, offsets: tuple[int, int], limit: int
) -> JobList:
    """An array counts as one job. With `wanted.array`, the ended rows are its tasks."""
    text, (live_offset, ended_offset) = wanted.text.casefold(), offsets
    ends = EndFilter(ledger.round_seq, wanted.since, text, wanted.array)
    counts: dict[str | None, Counter[JobsState]] = defaultdict(Counter)
    for user, state, count in store.count_ends(ends):
        counts[user][state] = count
    live: list[tuple[JobState, JobsState]] = []
    for name, job in ledger.jobs.items():
        if text in name.casefold() and wanted.array in (None, name):
            state = "running" if _placed_tasks(ledger, job) else "waiting"
            counts[job.first.user][state] += wanted.array is None
            if wanted.user in (None, job.first.user) and wanted.state in (None, state):
                live.append((job, state))
    live.sort(key=lambda each: each[1])
    ended, ended_matching = store.ends(ends, wanted.user, wanted.state, ended_offset, limit)
    busiest = sorted(counts, key=lambda user: (-counts[user].total(), user or ""))
    return JobList(
        **as_of(ledger, now),
        users=len(counts),
        by_user=[UserJobs(user=user, jobs=dict(+counts[user])) for user in busiest[:MOST_USERS]],
        live_matching=len(live),
        live=[_live_job(ledger, *each) for each in live[live_offset : live_offset + limit]],
        ended_matching=ended_matching,
        ended=ended,
    )


def _placed_tasks(ledger: Ledger, job: JobState) -> int:
    return sum(any(ledger.claims[name].grant for name in task.live) for task in job.tasks.values())


def _live_job(ledger: Ledger, job: JobState, state: JobsState) -> LiveJob:
    members = [ledger.claims[name] for task in job.tasks.values() for name in task.live]
    grants = [member.grant for member in members if member.grant]
    placed = _placed_tasks(ledger, job)
    tasks = Counter[JobsState](job.done.values())
    tasks.update({"running": placed, "waiting": job.spec.tasks - len(job.done) - placed})
    times = [grant.time for grant in grants] or [member.since for member in members]
    return LiveJob(
        job=job.spec.name,
        user=job.first.user,
        role=job.first.role,
        state=state,
        members=job.first.gang.size if job.first.gang else 1,
        resources=job.first.resources,
        nodes=sorted({grant.node for grant in grants}),
        since=min(times, default=ledger.time),
        restarts=sum(task.restarts for task in job.tasks.values()),
        tasks=None if job.spec.index is None else dict(+tasks),
    )
