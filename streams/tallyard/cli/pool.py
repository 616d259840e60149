"""`tallyard pool`"""

import asyncio
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.remarks import say
from tallyard.jobs.asking import NO_ANSWER, ask
from tallyard.jobs.names import known_pools
from tallyard.kafka.connection import Connection
from tallyard.model.events import SetPool

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def pool() -> None:
    """Remove an empty pool."""


@app.command()
@with_connection
def remove(
    kafka: Connection, name: Annotated[str, typer.Argument(help="The pool's name.")]
) -> None:
    """Remove a pool that has no node, claim or framework. Its journal stays."""

    async def removed() -> bool:
        await known_pools(kafka, name)
        return await ask(kafka, [SetPool(pool=name, gone=True)])

    if not asyncio.run(removed()):
        say(NO_ANSWER)
