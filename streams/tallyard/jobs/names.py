"""Finds what a name stands for among the pools, and words the mistake if it is nothing."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice

from tallyard.errors import TallyardError
from tallyard.formats.spelling import MOST_COMPARED, suggestion
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import current_ledgers
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named, live_names, task_named
from tallyard.model.jobs import EndState, task_name
from tallyard.model.values import excerpt

USUAL_POOL = "default"


async def known_pools(kafka: Connection, pool: str | None = None) -> dict[str, Ledger]:
    """All of them, or the one that is named."""
    pools = {
        name: each for name, each in (await current_ledgers(kafka, pool)).items() if not each.gone
    }
    if pool is not None and not pools:
        raise no_pool(pool, await known_pools(kafka))
    return pools


def no_pool(pool: str, known: Iterable[str]) -> TallyardError:
    return TallyardError(with_nearest(f"there is no pool {excerpt(pool)}", pool, known))


def with_nearest(message: str, written: str, known: Iterable[str], otherwise: str = "") -> str:
    hint = suggestion(written, islice(known, MOST_COMPARED)) or otherwise
    return f"{message}; {hint}" if hint else message


def is_live(ledger: Ledger, name: str) -> bool:
    """As a job, an array's task, a gang or a claim."""
    is_job = name in ledger.jobs or name in ledger.task_of
    return is_job or bool(task_named(ledger, name) or claims_named(ledger, name))


def ended_as(ledger: Ledger, name: str) -> tuple[str, EndState] | None:
    """The job or task of that name that has ended. Of an ended array, only the whole is kept."""
    if name in ledger.ended_jobs:
        return name, ledger.ended_jobs[name].state
    stem, _, index = name.rpartition("_")
    for done, state in ledger.jobs[stem].done.items() if stem in ledger.jobs else ():
        if task_name(stem, done) == name:
            return name, state
    is_task = index.isdecimal() and stem in ledger.ended_jobs
    return (stem, ledger.ended_jobs[stem].state) if is_task else None


def home_of(pools: Mapping[str, Ledger], name: str) -> Ledger | None:
    """The pool that has or had it. The usual pool comes first, and then those where it is live."""
    live = [each for each in pools.values() if is_live(each, name)]
    known = live + [each for each in pools.values() if ended_as(each, name)]
    homes = [each for each in known if each.pool == USUAL_POOL][:1] or live or known
    if len(homes) > 1:
        listed = " and ".join(sorted(excerpt(each.pool) for each in homes)[:8])
        raise TallyardError(f"{excerpt(name)} is in pools {listed}; choose one with --pool")
    return homes[0] if homes else None


def job_names(pools: Iterable[Ledger]) -> Iterable[str]:
    """Live jobs, then the latest to end, then gangs and claims."""
    ledgers = list(pools)
    return chain(
        *(each.jobs for each in ledgers),
        *(reversed(each.ended_jobs) for each in ledgers),
        *map(live_names, ledgers),
    )


def no_job(pools: Mapping[str, Ledger], name: str) -> TallyardError:
    where = f" in pool {excerpt(next(iter(pools)))}" if len(pools) == 1 else ""
    missing = f"there is no job, gang or claim {excerpt(name)}{where}"
    names = job_names(pools.values())
    return TallyardError(with_nearest(missing, name, names, "`tallyard queue` lists them"))
