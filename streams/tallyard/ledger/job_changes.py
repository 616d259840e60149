"""Every step in a job's life.

held --task_ready--> waiting --bind--> running --release of each member--> job_end
                        ^-------------------requeue-----------------------+
"""

from operator import attrgetter

from tallyard.ledger import claim_changes
from tallyard.ledger.claim import ClaimState, Retry
from tallyard.ledger.job import ENDED_JOBS_KEPT, EndedJob, Ending, JobState, Task
from tallyard.ledger.job_members import add_member
from tallyard.ledger.state import State
from tallyard.model.commands import JobEnd, Requeue
from tallyard.model.events import Cancel
from tallyard.model.notes import TaskReady


def on_cancel(state: State, event: Cancel) -> None:
    job = state.jobs.get(event.job)
    if job is None or event.submission not in (None, job.spec.submission):
        return
    if event.index is None:
        _stop(state, job, Ending(state="cancelled"))
    elif (task := job.tasks.get(event.index)) is not None:
        task.end_as(Ending(state="cancelled"))
        state.changes.tasks[task] = None


def _stop(state: State, job: JobState, ending: Ending) -> None:
    job.stop = job.stop or ending
    state.changes.jobs[job] = None
    for task in job.tasks.values():
        task.end_as(ending)
        state.changes.tasks[task] = None


def on_task_ready(state: State, note: TaskReady) -> None:
    task = state.jobs[note.job].held.pop(note.index)
    for claim in map(state.claims.__getitem__, task.live):
        claim.since = state.time  # It starves, and its wait counts, only from now.
        state.changes.queue[claim] = None


def on_requeue(state: State, command: Requeue) -> None:
    task = state.jobs[command.job].tasks[command.index]
    _withdraw(state, task)
    members, task.ended = sorted(task.ended.values(), key=attrgetter("arrival")), {}
    task.restarts, task.ending = command.restarts, None
    task.cut_short = task.sent_again = False
    for member in members:
        claim = ClaimState(member.spec, member.arrival, member.since)
        claim.attempt, claim.limit_ms = member.attempt, member.limit_ms
        if member.failed_nodes:
            claim.retry = Retry(failures=1, failed_nodes=member.failed_nodes)
        claim.guess_ms = state.run_times.guess(claim)
        add_member(state, task, claim)
        claim_changes.enter(state, claim)


def on_job_end(state: State, command: JobEnd) -> None:
    job = state.jobs[command.job]
    if (task := job.tasks.get(command.index)) is not None:
        _withdraw(state, task)
        for name in task.ended:
            del state.task_of[name]
        del job.tasks[task.index]
        job.held.pop(task.index, None)
        job.done[task.index] = command.state
        if job.ending is None and command.state != "succeeded":
            job.ending = Ending(**{key: getattr(command, key) for key in Ending.__struct_fields__})
        state.changes.jobs[job] = None
    if command.index is None:
        _forget(state, job, command)


def _withdraw(state: State, task: Task) -> None:
    for name in list(task.live):
        claim_changes.end(state, state.claims[name])


def _forget(state: State, job: JobState, command: JobEnd) -> None:
    del state.jobs[command.job]
    state.ended_jobs[command.job] = EndedJob(state=command.state, submission=job.spec.submission)
    if len(state.ended_jobs) > ENDED_JOBS_KEPT:
        state.ended_jobs.popitem(last=False)
    for name in job.awaited:
        del state.dependents[name][command.job]
        if not state.dependents[name]:
            del state.dependents[name]
    for later in state.dependents.pop(command.job, {}).values():
        del later.awaited[command.job]
        state.changes.jobs[later] = None
        if command.state != "succeeded":
            detail = f"job {command.job} ended as {command.state}"
            _stop(state, later, Ending(state="dependency_failed", detail=detail))
