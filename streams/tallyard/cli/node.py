"""`tallyard node`"""

import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def node(
    kafka: Connection,
    name: Annotated[str | None, typer.Option(help="The node's name: the host's.")] = None,
    pool: Annotated[str, typer.Option(help="The pool that it joins.")] = "default",
    resources: Annotated[
        str, typer.Option(help='Overrides what is detected: {"cpu": 4} or "cpus:4; mem:2048".')
    ] = "",
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE; may be repeated.")] = None,
    taint: Annotated[list[str] | None, typer.Option(help="KEY=VALUE:EFFECT; likewise.")] = None,
    interval: Annotated[float, typer.Option(help="Seconds between reports.")] = 15,
    run: Annotated[
        bool,
        typer.Option(
            "--run", help="Run claims' commands, as this user. Whoever may claim can use it."
        ),
    ] = False,
    state_dir: Annotated[
        Path | None, typer.Option(help="For runs and their output: ~/.local/state/tallyard/node.")
    ] = None,
    cgroup: Annotated[
        str, typer.Option(help="A cgroup v2 directory for the runs, `auto` or `off`.")
    ] = "auto",
    claims_only: Annotated[
        bool, typer.Option("--claims-only", help="Leave other processes' use out of the reports.")
    ] = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print this machine's node_up, and exit.")
    ] = False,
) -> None:
    """Report this machine to a pool and, with --run, run the claims that are bound to it."""
    if sys.platform != "linux":
        raise TallyardError("`tallyard node` needs Linux")
    if not 0.1 <= interval <= 86_400:
        raise TallyardError("--interval: give seconds from 0.1 to 86400")
    from tallyard.reporter.devices import Detector
    from tallyard.reporter.machine import Machine, parse_label, parse_resources, parse_taint

    state_dir = state_dir or _default_state_dir()
    machine = Machine(
        socket.gethostname() if name is None else name,
        pool,
        state_dir,
        parse_resources(resources),
        dict(map(parse_label, label or ())),
        tuple(map(parse_taint, taint or ())),
    )
    if only_print:
        print_json(machine.describe(Detector().look()))
        return
    from tallyard.reporter.agent import AgentSettings, serve

    asyncio.run(serve(kafka, machine, AgentSettings(state_dir, interval, run, cgroup, claims_only)))


def _default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tallyard/node"
