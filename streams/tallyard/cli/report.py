"""`tallyard report`: device-hours and waiting times."""

from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson, Pool, with_journal
from tallyard.cli.output import print_json, progress
from tallyard.cli.show.figures import print_csv, show_report
from tallyard.cli.show.parts import line, show_each
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.history.report import report

app = typer.Typer(add_completion=False)

_Bound = Annotated[
    str | None, typer.Option(metavar="TIME|SEQ", help="Written as for `describe --at`.")
]


@app.command("report")
@with_journal
def report_use(
    journal: Journal,
    pool: Pool = None,
    since: _Bound = None,
    until: _Bound = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Sum up device-hours and waiting times, by role and tier."""
    if as_csv and as_json:
        raise TallyardError("give --csv or --json, not both")
    start, end = journal.moment(since, pool), journal.moment(until, pool)
    if any(a is not None and b is not None and a > b for a, b in zip(start, end, strict=True)):
        raise TallyardError("--since is after --until")
    with progress("rounds") as advance:
        reports = report(journal, pool, start if since else None, end, advance)
    if as_csv:
        print_csv(reports)
    elif reports or as_json:
        show_each(reports, print_json if as_json else show_report, apart=not as_json)
    else:
        line("The journal has no rounds in that time.")
