"""`tallyard cancel`"""

import asyncio
from collections import defaultdict
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.remarks import say
from tallyard.errors import TallyardError
from tallyard.jobs.asking import NO_ANSWER, ask
from tallyard.jobs.cancelling import cancellation
from tallyard.jobs.names import ended_as, home_of, is_live, known_pools, no_job
from tallyard.kafka.connection import Connection
from tallyard.model.events import Cancel, Release

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def cancel(
    kafka: Connection,
    jobs: Annotated[
        list[str], typer.Argument(metavar="JOB...", help="Jobs, array tasks, gangs or claims.")
    ],
    pool: Annotated[
        str | None, typer.Option(help="The job's pool. Default: the one that has it.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Free its resources now, for a node that is gone.")
    ] = False,
) -> None:
    """Cancel jobs. Running ones get SIGTERM, and SIGKILL after the grace period."""
    if not asyncio.run(_cancel(kafka, pool, jobs, force)):
        raise typer.Exit(1)


async def _cancel(kafka: Connection, pool: str | None, names: list[str], force: bool) -> bool:
    """False if a name is unknown. The others are cancelled all the same."""
    pools, all_known = await known_pools(kafka, pool), True
    events: dict[str, list[Cancel | Release]] = defaultdict(list)
    for name in dict.fromkeys(names):
        try:
            if (ledger := home_of(pools, name)) is None:
                raise no_job(pools, name)
        except TallyardError as error:
            say(str(error))
            all_known = False
            continue
        if is_live(ledger, name):
            events[ledger.pool] += cancellation(ledger, name, force)
        elif ended := ended_as(ledger, name):
            say("{} has already ended: {}".format(*ended))
    for of_one_pool in events.values():
        if not await ask(kafka, of_one_pool):
            say(NO_ANSWER)
    return all_known
