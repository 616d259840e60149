"""What a name stands for: a claim, or all the claims of a job, an array's task or a gang."""

from collections.abc import Iterator

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.job import Task
from tallyard.ledger.state import State


def task_named(state: State, name: str) -> Task | None:
    """Of an array, as in `sweep_3`."""
    stem, _, index = name.rpartition("_")
    job = state.jobs.get(stem)
    is_index = index.isascii() and index.isdecimal()
    return job.tasks.get(int(index)) if job and is_index else None


def claims_named(state: State, name: str) -> list[ClaimState]:
    """The live ones."""
    if name in state.claims:
        return [state.claims[name]]
    if name in state.jobs:
        return [
            state.claims[each] for task in state.jobs[name].tasks.values() for each in task.live
        ]
    if task := task_named(state, name):
        return [state.claims[each] for each in task.live]
    return list(state.gangs[name].members.values()) if name in state.gangs else []


def live_names(state: State) -> Iterator[str]:
    yield from state.jobs
    yield from state.gangs
    yield from state.claims
