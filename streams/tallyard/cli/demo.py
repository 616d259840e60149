"""`tallyard demo`: a small cluster from end to end."""

import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.demo_stage import TALLYARD, Stage, embedded, on_kafka, own_environment
from tallyard.cli.output import console, print_json
from tallyard.errors import TallyardError
from tallyard.formats.human import human_command
from tallyard.kafka.local_broker import BrokerMissing
from tallyard.model.commands import AnyCommand, Bind, Pending, Reject, Revoke
from tallyard.simulation import lingjun
from tallyard.simulation.synthetic import PPU, JsonEvent

app = typer.Typer(add_completion=False)

_ACTS = {
    "A gang of four whole nodes under one switch, and four services": lingjun.owners,
    "Two mistakes": lingjun.mistakes,
    "Batch work borrows what is guaranteed but idle": lingjun.borrowers,
    "The owner of that guarantee comes back": lingjun.returning_owner,
}


@app.command()
def demo(
    kafka: Annotated[
        bool, typer.Option(help="Start a local Kafka, or run the engine in this process.")
    ] = True,
    events: Annotated[
        bool, typer.Option("--events", help="Only print its events, for `simulate` or `send`.")
    ] = False,
) -> None:
    """Schedule a small, made-up PPU cluster on this machine, then clean up."""
    if events:
        for event in [*lingjun.cluster(), *(event for act in _ACTS.values() for event in act())]:
            print_json(event)
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tallyard-demo-")))
        stage = _set_up(directory, stack) if kafka else embedded(directory)
        _schedule(stage)
        _look(stage, "describe", "pool")
        _look(stage, "role", "list")
        _look(stage, "audit")
        _offer_console(stage)
    _say("Everything that the demo started is gone. The README says what to try next.")


def _set_up(directory: Path, stack: ExitStack) -> Stage:
    _say("Starting Apache Kafka and a worker on loopback (the first run also compiles kernels)")
    try:
        return on_kafka(directory, stack)
    except BrokerMissing as missing:
        console.print(f"{missing}.\nThe same engine runs embedded instead.")
        return embedded(directory)


def _schedule(stage: Stage) -> None:
    _say(f"Sending {lingjun.NODES} nodes of 16 PPUs (their wiring is an assumption) and two roles")
    stage.send(lingjun.cluster())
    revokes: list[Revoke] = []
    for title, act in _ACTS.items():
        _say(title)
        claims = act()
        answers = _exchange(stage, claims, {claim["claim"] for claim in claims})
        revokes += (command for command in answers if isinstance(command, Revoke))
    _say("The borrowers stop and release")
    releases = [{"type": "release", "claim": revoke.claim} for revoke in revokes]
    _exchange(stage, releases, {revoke.gainer for revoke in revokes})


def _exchange(stage: Stage, events: list[JsonEvent], awaited: set[str | None]) -> list[AnyCommand]:
    """Sends the events, and shows commands until each awaited claim has had its answer."""
    stage.send(events)
    commands = []
    while awaited:
        commands.append(command := next(stage.commands))
        console.print(f"  {_in_short(command)}")
        if isinstance(command, Bind | Pending | Reject):
            awaited.discard(command.claim)
    return commands


def _in_short(command: AnyCommand) -> str:
    if not isinstance(command, Bind):
        return human_command(command).partition(f"#{command.seq} ")[2]
    ring = " ".join(map(str, (command.devices or {})[PPU]))
    return f"bind {command.claim:<11} {command.tier} on {command.node}, PPUs {ring}"


def _look(stage: Stage, *command: str) -> None:
    _say(f"$ tallyard {' '.join(command)}")
    if status := _run(stage, *command):
        raise TallyardError(f"`tallyard {command[0]}` failed with status {status}")


def _offer_console(stage: Stage) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        _say("On a terminal, the demo now offers `tallyard console`, a web view of all this.")
        return
    with suppress(EOFError, KeyboardInterrupt):
        if input("\nLook at it in the web console? [Y/n] ").strip().lower() in ("", "y", "yes"):
            _say("$ tallyard console   (Ctrl-C ends the demo)")
            _run(stage, "console", "--web-port=0")


def _run(stage: Stage, *command: str) -> int:
    if stage.journal is None:
        source = f"--brokers={stage.brokers}"
    else:
        source = f"{'' if command[0] in ('audit', 'console') else '--journal='}{stage.journal}"
    sys.stdout.flush()
    return subprocess.run([*TALLYARD, *command, source], env=own_environment()).returncode


def _say(text: str) -> None:
    console.print(f"\n{text}", style="bold")
