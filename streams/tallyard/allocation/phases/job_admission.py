"""Why a job's claim is rejected."""

from msgspec.structs import asdict

from tallyard.ledger.job import ENDED_JOBS_KEPT, JobState
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim
from tallyard.model.jobs import Job
from tallyard.model.quantities import as_number
from tallyard.model.resources import Resources
from tallyard.model.values import excerpt

_SHARED = ("submission", "tasks", "max_running", "after", "max_restarts")


def job_problem(ledger: Ledger, claim: Claim) -> str | None:
    """For a claim whose name is free."""
    spec, gang = claim.job, claim.gang and ledger.gangs.get(claim.gang.name)
    job = ledger.jobs.get(spec.name) if spec else None
    task = job.tasks.get(spec.index) if job and spec else None
    if gang and next(iter(gang.members.values())).task is not task:
        return f"gang: {excerpt(gang.spec.name)} is another job's or task's; use a new name"
    if spec is None:
        return None
    if gang and task is None:
        return f"gang: {excerpt(gang.spec.name)} is live outside this job; use a new name"
    if job is not None:
        return _joining_problem(ledger, job, claim, spec)
    ended = ledger.ended_jobs.get(spec.name)
    if ended and spec.submission is not None and ended.submission == spec.submission:
        return f"job: {excerpt(spec.name)} has ended as {ended.state}; give a new `submission`"
    return _order_problem(ledger, spec)


def _joining_problem(ledger: Ledger, job: JobState, claim: Claim, spec: Job) -> str | None:
    name, theirs, mine = excerpt(spec.name), asdict(job.spec), asdict(spec)
    is_other = any(theirs[key] != mine[key] for key in _SHARED)
    is_other |= (claim.role, claim.sender) != (job.first.role, job.first.sender)
    if is_other or (job.spec.index is None) != (spec.index is None):
        return f"job: another job named {name} is live; wait for its end, or use a new name"
    task = job.tasks.get(spec.index)
    if task is None:
        if spec.index in job.done:
            return f"job: task {spec.index} of {name} has ended"
        if len(job.tasks) + len(job.done) >= spec.tasks:
            return f"job: {name} already has its {spec.tasks} tasks"
        return None
    live = (ledger.claims[each].spec for each in task.live)
    other = next(live, None) or next(iter(task.ended.values())).spec
    gang = other.gang
    if gang is None or gang != claim.gang or len(task.live) + len(task.ended) >= gang.size:
        return f"job: a task of {name} is one claim, or the members of one gang"
    if (other.resources, other.constraints()) != (claim.resources, claim.constraints()):
        return f"job: the members of a task of {name} must ask for the same resources and nodes"
    return None


def _order_problem(ledger: Ledger, spec: Job) -> str | None:
    for name in spec.after:
        if name in ledger.jobs:
            continue
        if (ended := ledger.ended_jobs.get(name)) is None:
            return (
                f"job: `after` names {excerpt(name)}, which is neither live nor among the last "
                f"{ENDED_JOBS_KEPT} jobs that ended"
            )
        if ended.state != "succeeded":
            return f"job: `after` names {excerpt(name)}, which has ended as {ended.state}"
    return None


def beyond_limit(ledger: Ledger, role: str, each: Resources, members: int) -> str | None:
    """Whether a task alone would pass the limit of its role, or of one above it."""
    parts = role.split("/")
    for path in ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1)):
        for name, most in ledger.roles[path].limit.items() if path in ledger.roles else ():
            if (total := each.amounts.get(name, 0) * members) > most:
                return (
                    f"it asks for {as_number(total)} of {excerpt(name)}, "
                    f"and role {excerpt(path)} has a limit of {as_number(most)}"
                )
    return None
