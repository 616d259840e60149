"""`tallyard report`: device-hours and waiting times."""

from functools import partial
from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson, Pool, with_journal
from tallyard.cli.output import print_json, progress
from tallyard.cli.show.figures import print_csv, show_report
from tallyard.cli.show.parts import line, show_each
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.history.meter import Key
from tallyard.history.report import BY_ROLE, report

app = typer.Typer(add_completion=False)

_Bound = Annotated[
    str | None, typer.Option(metavar="TIME|SEQ", help="A moment, written as for `describe --at`.")
]


@app.command("report")
@with_journal
def report_use(
    journal: Journal,
    pool: Pool = None,
    since: _Bound = None,
    until: _Bound = None,
    by: Annotated[
        str,
        typer.Option(
            metavar="NAMES",
            help="Group by any of role, tier, sender and user, separated by commas.",
        ),
    ] = ",".join(BY_ROLE),
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Sum up device-hours and waiting times, by role, tier, sender or user."""
    if as_csv and as_json:
        raise TallyardError("give --csv or --json, not both")
    names = list(dict.fromkeys(name.strip() for name in by.lower().split(",")))
    if not set(names) <= set(Key._fields):
        raise TallyardError(f"--by: give any of {', '.join(Key._fields)}, with commas between")
    start, end = journal.moment(since, pool), journal.moment(until, pool)
    if any(a is not None and b is not None and a > b for a, b in zip(start, end, strict=True)):
        raise TallyardError("--since is after --until")
    with progress("rounds") as advance:
        reports = report(journal, pool, start if since else None, end, advance, names)
    if as_csv:
        print_csv(reports, names)
    elif reports or as_json:
        show_each(
            reports, print_json if as_json else partial(show_report, by=names), apart=not as_json
        )
    else:
        line("The journal has no rounds in that time.")
