"""How the life of a claim changes the job that it is part of."""

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.job import EndedMember, Ending, JobState, Task
from tallyard.ledger.state import State
from tallyard.model.events import Release
from tallyard.model.jobs import Job, Outcome


def join(state: State, claim: ClaimState, spec: Job) -> None:
    job = state.jobs.get(spec.name)
    if job is None:
        job = state.jobs[spec.name] = JobState(claim.spec)
        await_jobs(state, job, [n for n in spec.after if n in state.jobs and n != spec.name])
        state.ended_jobs.pop(spec.name, None)
    task = job.tasks.get(spec.index)
    if task is None:
        task = job.tasks[spec.index] = Task(job, spec.index)
        if is_held_at_first(state, spec):
            job.held[spec.index] = task
    if task.held or task.ending:
        state.changes.tasks[task] = None
    add_member(state, task, claim)


def is_held_at_first(state: State, spec: Job) -> bool:
    """A `task_ready` lets it into the queue, perhaps in the same round."""
    job = state.jobs.get(spec.name)
    return bool(spec.after or spec.max_running or (job and job.stop))


def await_jobs(state: State, job: JobState, names: list[str]) -> None:
    job.awaited = dict.fromkeys(names)
    for name in job.awaited:
        state.dependents.setdefault(name, {})[job.spec.name] = job


def add_member(state: State, task: Task, claim: ClaimState) -> None:
    claim.task, task.live[claim.name] = task, None
    state.task_of[claim.name] = task


def note_sent_again(task: Task) -> None:
    """While it runs, a repeat means nothing. While it ends, it asks for another run."""
    if task.ending is not None or not task.live:
        task.sent_again = task.job.stop is None


def note_release(claim: ClaimState, task: Task, event: Release) -> None:
    is_answer = event.attempt is not None or event.outcome is not None or claim.revoked
    if claim.bound and is_answer:
        task.note_outcome(claim.name, event.outcome or Outcome(), claim.revoked is not None)
        return
    task.cut_short = True
    task.end_as(Ending(state="cancelled", member=claim.name, detail="its claim was released"))


def note_failed_bind(state: State, claim: ClaimState, task: Task) -> None:
    """A single claim is simply tried again. A gang's other members have started without it."""
    if claim.spec.gang is not None:
        task.end_as(Ending(state="revoked", member=claim.name, detail="start_failed"))
    state.changes.tasks[task] = None


def note_loss(claim: ClaimState, task: Task) -> None:
    task.cut_short = True
    detail = f"node {claim.placed.node} was lost"
    task.end_as(Ending(state="node_lost", member=claim.name, detail=detail))


def leave(state: State, claim: ClaimState, task: Task) -> None:
    """Its name stays taken until the task ends."""
    del task.live[claim.name]
    task.ended[claim.name] = EndedMember(
        spec=claim.spec,
        arrival=claim.arrival,
        since=claim.since,
        attempt=claim.attempt,
        limit_ms=claim.limit_ms,
        failed_nodes=claim.retry.failed_nodes if claim.retry else (),
    )
    state.changes.tasks[task] = None
