"""`tallyard watch`"""

import asyncio
import sys
from typing import Annotated

import typer
from msgspec.structs import asdict

from tallyard.cli.options import with_connection
from tallyard.cli.output import human_resources, human_time, plain, print_json
from tallyard.client import Client
from tallyard.kafka.connection import Connection
from tallyard.kafka.topics import partition_counts
from tallyard.model.commands import AnyCommand

app = typer.Typer(add_completion=False)

_SHOWN = {
    "claim": "{}",
    "offer": "{}",
    "framework": "of {}",
    "node": "on {}",
    "resources": "({})",
    "devices": "devices {}",
    "tier": "{}",
    "reason": "- {}",
    "detail": "- {}",
    "gainer": "for {}",
    "topic": "at {}",
    "partition": "partition {}",
    "offset": "offset {}",
}


@app.command()
@with_connection
def watch(
    kafka: Connection,
    json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest command, not the next.")
    ] = False,
    idle: Annotated[
        float | None, typer.Option(min=0, help="Exit after so many quiet seconds.")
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
                    print_json(command)
                else:
                    print(plain(_sentence(command)), flush=True)

    asyncio.run(run())


def _sentence(command: AnyCommand) -> str:
    fields = asdict(command)
    if "resources" in fields:
        fields["resources"] = human_resources(fields["resources"])
    if devices := fields.get("devices"):
        fields["devices"] = " ".join(",".join(map(str, numbers)) for numbers in devices.values())
    words = [
        form.format(fields[n]) for n, form in _SHOWN.items() if fields.get(n) not in (None, "")
    ]
    kind = command.__struct_config__.tag
    return f"{human_time(command.time)} {command.pool} #{command.seq} {kind} {' '.join(words)}"
