"""`tallyard worker`"""

import asyncio
import faulthandler
from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.web_options import WebAllowHost, WebHost, WebTokenFile
from tallyard.kafka.connection import Connection

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def worker(
    kafka: Connection,
    web_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="The port for metrics and health. Default: 6066, or a free one."
        ),
    ] = None,
    web_host: WebHost = "127.0.0.1",
    web_token_file: WebTokenFile = None,
    web_allow_host: WebAllowHost = None,
    partitions: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=4096,
            help="Partitions of new topics. Default: 8. Adding more later gains nothing.",
        ),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=9,
            help="Replicas of new topics. Default: 3, or one a broker if there are fewer.",
        ),
    ] = None,
    session_timeout_ms: Annotated[
        int,
        typer.Option(
            min=1000,
            max=1_800_000,
            help="Give a worker's pools to the others after it is silent for this long.",
        ),
    ] = 6000,
    snapshot_every: Annotated[
        int, typer.Option(min=1, help="The fewest events and commands between two snapshots.")
    ] = 10_000,
    skip_lost_input: Annotated[
        bool,
        typer.Option(
            "--skip-lost-input",
            help="Go on although a topic was replaced, or lost unread messages.",
        ),
    ] = False,
    json_commands: Annotated[
        bool,
        typer.Option(
            "--json-commands", help="Also publish commands as JSON, on PREFIX.commands-json."
        ),
    ] = False,
    signing_key: Annotated[
        Path | None, typer.Option(help="Sign the journal with this Ed25519 private key (PEM).")
    ] = None,
) -> None:
    """Run the scheduler. It creates missing topics; start more workers to share the pools."""
    from tallyard.agents.worker import WorkerSettings, serve

    settings = WorkerSettings(
        web_host,
        web_port,
        partitions,
        replicas,
        session_timeout_ms,
        snapshot_every,
        skip_lost_input,
        web_token_file,
        tuple(web_allow_host or ()),
        json_commands,
        signing_key,
    )
    faulthandler.enable(2)  # A crash in compiled code would leave nothing in the log.
    asyncio.run(serve(kafka, settings))
