"""`tallyard watch`"""

import asyncio
import sys
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json
from tallyard.client import Client
from tallyard.formats.human import human_command
from tallyard.kafka.connection import Connection
from tallyard.kafka.topics import partition_counts
from tallyard.model.commands import UnknownCommand

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def watch(
    kafka: Connection,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest command, not the next.")
    ] = False,
    idle: Annotated[
        float | None, typer.Option(min=0, help="Exit after this many seconds without a command.")
    ] = None,
    pool: Annotated[str | None, typer.Option(help="Only this pool's commands.")] = None,
) -> None:
    """Print committed commands, one a line."""

    async def run() -> None:
        async with Client(kafka) as client:
            commands = await client.commands(pool, from_start=from_start, idle=idle).open()
            if "commands" not in await partition_counts(kafka):
                print(f"waiting for a worker to create {kafka.topic('commands')}", file=sys.stderr)
            async for command in commands:
                if json:
                    print_json(command.fields if isinstance(command, UnknownCommand) else command)
                else:
                    print(human_command(command), flush=True)

    asyncio.run(run())
