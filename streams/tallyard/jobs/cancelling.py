"""The events that end whatever a name stands for."""

from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named, task_named
from tallyard.model.events import Cancel, Release


def cancellation(ledger: Ledger, name: str, force: bool) -> list[Cancel | Release]:
    """For a live name. A member stands for its whole task or gang. Claims outside a job are
    released; with `force` a job's are too, which frees their resources with no agent's word."""
    pool, job, claims = ledger.pool, ledger.jobs.get(name), claims_named(ledger, name)
    if job is not None:
        tasks, index = list(job.tasks.values()), None
    elif task := task_named(ledger, name) or ledger.task_of.get(name) or claims[0].task:
        job, tasks, index = task.job, [task], task.index
    else:
        return [Release(pool=pool, claim=member.name) for member in ledger.gang_of(claims[0])]
    cancel = Cancel(pool=pool, job=job.spec.name, index=index, submission=job.spec.submission)
    released = (member for task in tasks for member in task.live) if force else ()
    return [cancel, *(Release(pool=pool, claim=member) for member in released)]
