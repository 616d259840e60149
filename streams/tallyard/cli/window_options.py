"""What `drain`, `undrain` and `window` share."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Annotated

import typer

from tallyard.cli.output import errors, print_json
from tallyard.cli.show.parts import line
from tallyard.cli.times import coming_time, length_ms
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.formats.human import human_time, plain
from tallyard.formats.spelling import MOST_COMPARED, suggestion
from tallyard.history.journal import name_some
from tallyard.jobs.names import known_pools
from tallyard.kafka.connection import Connection
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Window
from tallyard.operations.policy_plan import Step, carry_out

_WAIT_SECONDS = 10

Nodes = Annotated[list[str], typer.Argument(metavar="NODE...", help="The nodes' names.")]
InPool = Annotated[str, typer.Option("--pool", help="The nodes' pool.")]
From = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="TIME", help="When it begins: the next 02:00 (UTC), an ISO time, or +2h."
    ),
]
For = Annotated[str | None, typer.Option("--for", metavar="4h", help="How long it lasts.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Its end, in place of --for.")]
Reason = Annotated[str | None, typer.Option(help="A note to show with the window.")]
Evict = Annotated[bool, typer.Option("--evict", help="Revoke what runs there when it begins.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the events, and send nothing.")]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def period(start: str | None, length: str | None, until: str | None) -> dict[str, int | None]:
    if length and until:
        raise TallyardError("give --for or --until, not both")
    now = now_ms()
    begins = coming_time("--from", start or "now", now)
    ends = coming_time("--until", until, begins) if until else None
    ends = begins + length_ms("--for", length) if length else ends
    if ends is not None and ends <= now:
        raise TallyardError(f"that period ended at {human_time(ends)}")
    return {"from": begins, "until": ends}


def window(**fields: object) -> Window:
    event = event_from({"type": "window", **fields})
    if not isinstance(event, Window):
        raise TallyardError(getattr(event, "reason", "not a window"))
    return event


def in_words(event: Window) -> str:
    until = "with no end" if event.until is None else f"until {human_time(event.until)}"
    return f"Window {event.window}: from {human_time(event.start or 0)}, {until}."


def ledger_of(kafka: Connection, pool: str) -> Ledger:
    return asyncio.run(known_pools(kafka, pool))[pool]


def name_unknown(unknown: Collection[str], known: Iterable[str]) -> str:
    """With the node that is nearest to the first of them."""
    near = suggestion(min(unknown), islice(known, MOST_COMPARED))
    return name_some(unknown) + (f" ({near})" if near else "")


def warn_of_unknown(ledger: Ledger, nodes: Sequence[str]) -> None:
    if unknown := [name for name in nodes if name not in ledger.nodes]:
        errors.print(
            plain(f"Warning: the pool has no live node {name_unknown(unknown, ledger.nodes)}."),
            soft_wrap=True,
        )


def send(kafka: Connection, steps: Sequence[Step], dry_run: bool, done: str) -> None:
    """Says `done` once a worker has taken the events."""
    if dry_run:
        for step in steps:
            print_json(step)
        return
    outcome = asyncio.run(carry_out(kafka, steps, _WAIT_SECONDS))
    if outcome.rejected:
        raise TallyardError(f"the worker rejected {'; '.join(outcome.rejected[:5])}")
    line(done + " No worker has taken this yet." * (outcome.result == "sent"))
