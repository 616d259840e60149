"""`tallyard window`: list, book and remove windows."""

from typing import Annotated

import typer

from tallyard.cli import window_options as shared
from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json
from tallyard.cli.show.parts import heading, line
from tallyard.cli.show.windows import window_table
from tallyard.errors import TallyardError
from tallyard.history import views
from tallyard.history.describe import as_of, windows_of
from tallyard.history.journal import Journal
from tallyard.jobs.names import with_nearest
from tallyard.kafka.connection import Connection
from tallyard.model.values import excerpt

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="List, add or remove bookings and maintenance windows.",
)


@app.command("list")
@with_journal
def list_windows(
    journal: Journal, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """List active and future windows, and nodes that are drained without one."""
    moment = journal.moment(at, pool)
    ledger = journal.ledger(pool, moment)
    view = views.WindowsView(
        **as_of(ledger, journal.clock(moment)),
        windows=windows_of(ledger),
        drained=sorted(name for name, node in ledger.nodes.items() if node.cordoned),
    )
    if as_json:
        print_json(view)
        return
    heading("Windows", view)
    if view.windows:
        window_table(view.windows, view.now)
    else:
        line("  No window holds or is to come.")
    if view.drained:
        line(f"  Drained until `tallyard undrain`: {', '.join(view.drained)}")


@app.command()
@with_connection
def book(
    kafka: Connection,
    name: Annotated[str, typer.Argument(help="The window's name; it replaces one of that name.")],
    nodes: shared.Nodes,
    role: Annotated[str, typer.Option(help="The role to book them for, with its children.")],
    start: shared.From = None,
    length: shared.For = None,
    until: shared.Until = None,
    reason: shared.Reason = None,
    evict: shared.Evict = False,
    pool: shared.InPool = "default",
    dry_run: shared.DryRun = False,
) -> None:
    """Reserve whole nodes for a role, for a period."""
    fields = {"nodes": list(dict.fromkeys(nodes)), "role": role, "evict": evict, "reason": reason}
    event = shared.window(pool=pool, window=name, **fields, **shared.period(start, length, until))
    if not dry_run:
        shared.warn_of_unknown(shared.ledger_of(kafka, pool), nodes)
    shared.send(kafka, [event], dry_run, shared.in_words(event))


@app.command()
@with_connection
def remove(
    kafka: Connection,
    name: Annotated[str, typer.Argument(help="The window, as `window list` names it.")],
    pool: shared.InPool = "default",
) -> None:
    """End an active window, or cancel a future one."""
    if name not in (known := shared.ledger_of(kafka, pool).windows):
        missing = f"there is no window {excerpt(name)}"
        raise TallyardError(with_nearest(missing, name, known, "see `tallyard window list`"))
    event = shared.window(pool=pool, window=name, gone=True)
    shared.send(kafka, [event], False, f"Removed window {name}.")
