"""The jobs that have ended, from the journal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tallyard.formats.human import human_end
from tallyard.history.views import View
from tallyard.model.commands import Bind, JobEnd
from tallyard.model.events import Claim
from tallyard.model.jobs import EndState, task_name
from tallyard.model.record import Record


class EndedRow(View, frozen=True, kw_only=True):
    pool: str
    job: str
    array: str | None
    """The job that it is a task of."""
    user: str | None
    role: str | None
    state: EndState
    status: int | None
    signal: int | None
    says: str
    submitted: int | None
    """None, as are the user and role, if that round was trimmed."""
    started: int | None
    """Of its last run."""
    ended: int
    nodes: list[str]
    restarts: int


def ended_jobs(records: Iterable[Record]) -> Iterator[EndedRow]:
    """Each task of an array has a row, and then the array as a whole."""
    submitted: dict[tuple[str, str], tuple[Claim, int]] = {}
    binds: dict[tuple[str, str, int | None], dict[str, Bind]] = defaultdict(dict)
    for record in records:
        pool = record.pool
        not_taken = record.not_taken()
        for position, event in enumerate(record.events):
            if type(event) is Claim and event.job and position not in not_taken:
                submitted.setdefault((pool, event.job.name), (event, record.time))
        for command in record.commands:
            if type(command) is Bind and command.job:
                binds[pool, command.job.name, command.job.index][command.claim] = command
            elif type(command) is JobEnd:
                spec, time = submitted.get((pool, command.job), (None, None))
                last = list(binds.pop((pool, command.job, command.index), {}).values())
                if command.index is None:
                    submitted.pop((pool, command.job), None)
                yield _row(command, spec, time, last)


def _row(end: JobEnd, spec: Claim | None, submitted: int | None, binds: list[Bind]) -> EndedRow:
    return EndedRow(
        pool=end.pool,
        job=task_name(end.job, end.index),
        array=None if end.index is None else end.job,
        user=spec.user if spec else None,
        role=spec.role if spec else None,
        state=end.state,
        status=end.status,
        signal=end.signal,
        says=human_end(end),
        submitted=submitted,
        started=binds[0].time if binds and end.state != "not_started" else None,
        ended=end.time,
        nodes=list(dict.fromkeys(bind.node for bind in binds)),
        restarts=binds[0].restarts if binds else 0,
    )
