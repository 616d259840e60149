"""Ends a job's task as a whole, queues it again, and lets held tasks into the queue."""

from msgspec.structs import asdict

from tallyard.allocation.phases.life_cycle import LifeCycle
from tallyard.allocation.phases.round import Round
from tallyard.ledger.job import INTERRUPTED, Ending, JobState, Task
from tallyard.model.commands import JobEnd, Requeue
from tallyard.model.notes import TaskReady

_SUCCESS = Ending(state="succeeded", status=0)
_REVOKE_REASONS = {"failed": "job_failed", "not_started": "job_failed"}


class Jobs:
    def __init__(self, round: Round, life_cycle: LifeCycle) -> None:
        self._round = round
        self._ledger = round.ledger
        self._life_cycle = life_cycle

    def settle(self) -> None:
        """One job's end may end, or free, those that come after it."""
        ledger, changes = self._ledger, self._ledger.changes
        while changes.tasks or changes.jobs:
            tasks, changes.tasks = changes.tasks, {}
            for task in tasks:
                if task.job.tasks.get(task.index) is task:
                    changes.jobs[task.job] = None
                    self._settle_task(task)
            jobs, changes.jobs = changes.jobs, {}
            for job in jobs:
                if ledger.jobs.get(job.spec.name) is job:
                    self._settle_job(job)

    def _settle_task(self, task: Task) -> None:
        ending = task.ending or task.job.stop
        members = [self._ledger.claims[name] for name in task.live]
        if ending is None:
            if not members:
                self._close(task, _SUCCESS)
            return
        if placed := next((m for m in members if m.grant and not m.revoked), None):
            self._life_cycle.evict(placed, _revoke_reason(ending))
        if not any(member.grant for member in members):
            self._close(task, ending if members or task.cut_short else _SUCCESS)

    def _close(self, task: Task, ending: Ending) -> None:
        spec = task.job.spec
        may_restart = ending.state in INTERRUPTED and task.restarts < spec.max_restarts
        if task.job.stop is None and (may_restart or task.sent_again):
            self._round.command(
                Requeue,
                job=spec.name,
                index=task.index,
                reason=_revoke_reason(ending) if may_restart else "sent_again",
                restarts=task.restarts + 1,
            )
        else:
            self._round.command(JobEnd, job=spec.name, index=task.index, **asdict(ending))

    def _settle_job(self, job: JobState) -> None:
        spec = job.spec
        if not job.tasks and (job.stop or len(job.done) == spec.tasks):
            ending = job.ending or (job.stop if len(job.done) < spec.tasks else None) or _SUCCESS
            self._round.command(JobEnd, job=spec.name, **asdict(ending))
        elif not (job.awaited or job.stop):
            cap = spec.max_running or spec.tasks
            while job.held and len(job.tasks) - len(job.held) < cap:
                self._round.note(TaskReady, job=spec.name, index=next(iter(job.held)))


def _revoke_reason(ending: Ending) -> str:
    if ending.state == "revoked":
        return ending.detail
    return _REVOKE_REASONS.get(ending.state, ending.state)
