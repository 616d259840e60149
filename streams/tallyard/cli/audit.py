"""`tallyard audit`: verifies the journal."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.journal_options import Archives, AsJson, readable_twice
from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json, progress
from tallyard.cli.show.verdict import incomplete, show_verdict
from tallyard.kafka.connection import Connection

app = typer.Typer(add_completion=False)

_COLLECT_AFTER = 100_000


@app.command()
@with_connection
def audit(
    kafka: Connection,
    files: Annotated[
        list[str] | None,
        typer.Argument(help="Journal files, oldest first; - is standard input. Default: Kafka."),
    ] = None,
    archives: Archives = None,
    expect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEAD",
            help="The head that an earlier audit printed; it must still be in the journal.",
        ),
    ] = None,
    keys: Annotated[
        list[Path] | None,
        typer.Option(
            "--key", metavar="FILE", help="Require signatures by this public key; may be repeated."
        ),
    ] = None,
    decide: Annotated[
        bool, typer.Option(help="Recompute each round's decisions, and compare.")
    ] = True,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Also exit 1 if a check is incomplete, or the journal is empty."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Verify the journal. Exits 0 if it is sound; 1, naming the first bad round, if not."""
    from tallyard.audit.auditor import Auditor
    from tallyard.audit.files import audit_files
    from tallyard.formats.signatures import read_public_key

    gc.set_threshold(_COLLECT_AFTER)  # A ledger is many long-lived objects, and few cycles.
    with progress("rounds") as advance:
        auditor = Auditor(expect or (), decide, advance, map(read_public_key, keys or ()))
        if files:
            verdict = audit_files([*(archives or ()), *files], auditor)
        else:
            from tallyard.audit.topics import audit_topics

            with readable_twice(archives or ()) as paths:
                verdict = audit_topics(kafka, paths, auditor)
    (print_json if as_json else show_verdict)(verdict)
    if not verdict.sound or (strict and (incomplete(verdict) or not verdict.rounds)):
        raise typer.Exit(1)
