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
    name: Annotated[
        str | None, typer.Option(help="The node's name. Default: the host name.")
    ] = None,
    pool: Annotated[str, typer.Option(help="The pool that it joins.")] = "default",
    address: Annotated[
        str | None,
        typer.Option(help="The address at which other nodes reach it. Default: the host name."),
    ] = None,
    resources: Annotated[
        str, typer.Option(help='Overrides what is detected: {"cpu": 4} or "cpus:4; mem:2048".')
    ] = "",
    label: Annotated[
        list[str] | None, typer.Option(help="A label, as KEY=VALUE; may be repeated.")
    ] = None,
    taint: Annotated[
        list[str] | None, typer.Option(help="A taint, as KEY=VALUE:EFFECT; may be repeated.")
    ] = None,
    interval: Annotated[float, typer.Option(help="Seconds between usage reports.")] = 15,
    run: Annotated[
        bool,
        typer.Option(
            "--run", help="Run jobs. Anyone who may send claims can then run code as this user."
        ),
    ] = False,
    as_sender: Annotated[
        bool, typer.Option("--as-sender", help="Run each command as its sender's Unix user.")
    ] = False,
    state_dir: Annotated[
        Path | None,
        typer.Option(help="Where to record runs. Default: ~/.local/state/tallyard/node."),
    ] = None,
    cgroup: Annotated[
        str, typer.Option(help="A cgroup v2 directory for the runs, `auto` or `off`.")
    ] = "auto",
    claims_only: Annotated[
        bool,
        typer.Option("--claims-only", help="Report only the claims' usage, not other processes'."),
    ] = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print this machine's node_up event, and exit.")
    ] = False,
) -> None:
    """Report this machine to a pool and, with --run, run the claims that are bound to it."""
    if sys.platform != "linux":
        raise TallyardError("`tallyard node` needs Linux")
    if not 0.1 <= interval <= 86_400:
        raise TallyardError("--interval: give seconds from 0.1 to 86400")
    if as_sender and not only_print and (not run or os.geteuid()):
        raise TallyardError("--as-sender needs --run, and an agent that runs as root")
    from tallyard.reporter.devices import Detector
    from tallyard.reporter.machine import Machine, parse_label, parse_resources, parse_taint

    state_dir = state_dir or _default_state_dir()
    host = socket.gethostname()
    machine = Machine(
        host if name is None else name,
        pool,
        state_dir,
        parse_resources(resources),
        dict(map(parse_label, label or ())),
        tuple(map(parse_taint, taint or ())),
        address or (None if name in (None, host) else host),
    )
    if only_print:
        devices = (detector := Detector()).look()
        if doubt := machine.doubt(detector, devices):
            raise TallyardError(doubt)
        print_json(machine.describe(devices))
        return
    from tallyard.reporter.agent import AgentSettings, serve

    settings = AgentSettings(state_dir, interval, run, cgroup, claims_only, as_sender)
    asyncio.run(serve(kafka, machine, settings))


def _default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tallyard/node"
