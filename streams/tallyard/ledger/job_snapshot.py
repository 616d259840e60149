"""The jobs of a snapshot."""

from tallyard.ledger.job import EndedMember, Ending, JobState, Task
from tallyard.ledger.job_members import add_member, await_jobs
from tallyard.ledger.state import State
from tallyard.model.events import Claim
from tallyard.model.jobs import EndState
from tallyard.model.values import Value

_COPIED = ("restarts", "ending", "cut_short", "sent_again")


class SavedTask(Value, frozen=True, kw_only=True):
    index: int | None = None
    live: tuple[str, ...] = ()
    ended: tuple[EndedMember, ...] = ()
    held: bool = False
    restarts: int = 0
    ending: Ending | None = None
    cut_short: bool = False
    sent_again: bool = False


class SavedJob(Value, frozen=True, kw_only=True):
    first: Claim
    tasks: tuple[SavedTask, ...]
    done: tuple[tuple[int | None, EndState], ...] = ()
    awaited: tuple[str, ...] = ()
    ending: Ending | None = None
    stop: Ending | None = None


def save_job(job: JobState) -> SavedJob:
    tasks = tuple(
        SavedTask(
            index=task.index,
            live=tuple(task.live),
            ended=tuple(task.ended.values()),
            held=task.held,
            **{name: getattr(task, name) for name in _COPIED},
        )
        for task in job.tasks.values()
    )
    return SavedJob(
        first=job.first,
        tasks=tasks,
        done=tuple(job.done.items()),
        awaited=tuple(job.awaited),
        ending=job.ending,
        stop=job.stop,
    )


def restore_job(state: State, saved: SavedJob) -> None:
    """Call it once the claims are in the ledger."""
    job = JobState(saved.first)
    state.jobs[job.spec.name] = job
    job.done, job.ending, job.stop = dict(saved.done), saved.ending, saved.stop
    await_jobs(state, job, list(saved.awaited))
    for each in saved.tasks:
        task = job.tasks[each.index] = Task(job, each.index)
        if each.held:
            job.held[task.index] = task
        for name in _COPIED:
            setattr(task, name, getattr(each, name))
        for name in each.live:
            add_member(state, task, state.claims[name])
        for member in each.ended:
            task.ended[member.spec.claim] = member
            state.task_of[member.spec.claim] = task
