"""`tallyard extend`"""

import asyncio
import time
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.remarks import say
from tallyard.errors import TallyardError
from tallyard.history.journal import name_some
from tallyard.jobs.asking import NO_ANSWER, ask
from tallyard.jobs.extending import extension
from tallyard.jobs.names import home_of, known_pools, no_job
from tallyard.jobs.options import read_time
from tallyard.kafka.connection import Connection

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def extend(
    kafka: Connection,
    job: Annotated[str, typer.Argument(help="A job, an array's task, a gang or a claim.")],
    to: Annotated[
        str, typer.Option(metavar="12h", help="The new time limit, counted from the run's start.")
    ],
    pool: Annotated[
        str | None, typer.Option(help="The job's pool. Default: the one that has it.")
    ] = None,
) -> None:
    """Change the time limit of a job that runs or waits, even past its role's maximum."""
    asyncio.run(_extend(kafka, pool, job, read_time(to, "--to")))


async def _extend(kafka: Connection, pool: str | None, name: str, limit_ms: int) -> None:
    pools = await known_pools(kafka, pool)
    if (ledger := home_of(pools, name)) is None:
        raise no_job(pools, name)
    now = max(time.time_ns() // 1_000_000, ledger.time)
    events, stopping = extension(ledger, name, limit_ms, now)
    if events and not await ask(kafka, events):
        say(NO_ANSWER)
    if stopping:
        others = "; the other tasks have the new limit" * bool(events)
        raise TallyardError(f"{name_some(stopping)} cannot be extended while being stopped{others}")
