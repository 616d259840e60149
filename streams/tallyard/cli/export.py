"""`tallyard export`: the journal as a file."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from tallyard.audit.head import head_of
from tallyard.cli.journal_options import Pool, with_journal
from tallyard.cli.output import errors, progress
from tallyard.errors import TallyardError
from tallyard.formats.human import plain
from tallyard.formats.journal_file import read_journal, write_journal
from tallyard.history.journal import Journal, name_some
from tallyard.model.record import Record
from tallyard.model.values import excerpt

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def export(
    journal: Journal,
    file: Annotated[str, typer.Argument(help="Where to write; - is standard output.")] = "-",
    form: Annotated[
        Literal["avro", "jsonl"] | None,
        typer.Option("--format", help="Default: avro if the name ends in .avro, otherwise jsonl."),
    ] = None,
    pool: Pool = None,
    engine: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Write only rounds up to this engine version, for an older release to audit.",
        ),
    ] = None,
) -> None:
    """Write the journal to an Avro container or to JSON lines."""
    hashes: dict[str, str] = {}
    trimmed: list[str] = []
    at_stake = _ends_of(file)
    if file == "-" and form == "avro" and sys.stdout.isatty():
        raise TallyardError("Avro is binary, and is not written to a terminal; name a file")

    def noted() -> Iterator[Record]:
        saved = journal.maybe_trimmed(pool)
        with progress("rounds") as advance:
            for record in journal.records(pool):
                if engine is not None and record.engine > engine:
                    continue
                if record.pool not in hashes and record.seq > 1:
                    trimmed.append(record.pool)
                hashes[record.pool] = record.hash
                at_stake.discard(record.hash)
                advance(1)
                yield record
        trimmed.extend(saved - hashes.keys())
        if pool is not None and not hashes:
            hint = "; they were trimmed, and --archive FILE adds them" * bool(trimmed)
            raise TallyardError(f"the journal has no round of pool {excerpt(pool)}{hint}")
        if at_stake:
            raise TallyardError(
                f"{file} holds rounds that this export has not, and they would be lost; "
                "name another file"
            )

    count = write_journal(file, noted(), form)
    if file != "-":
        errors.print(f"Wrote {count:,} rounds to {plain(file)}.", soft_wrap=True)
        if hashes:
            errors.print(f"Head: {head_of(hashes)}", soft_wrap=True)
    if trimmed:
        errors.print(
            f"The first rounds of {plain(name_some(trimmed))} were trimmed: this file can be "
            "audited only after their archive. --archive FILE joins the two.",
            soft_wrap=True,
        )


def _ends_of(file: str) -> set[str]:
    """The hashes of each pool's first and last round in a file that is about to be replaced.

    It may be an archive, and so the only copy.
    """
    firsts: dict[str, str] = {}
    lasts: dict[str, str] = {}
    try:
        for record in read_journal(file) if file != "-" and Path(file).is_file() else ():
            firsts.setdefault(record.pool, record.hash)
            lasts[record.pool] = record.hash
    except TallyardError:
        raise TallyardError(
            f"{file} exists, and is damaged or not a journal, so it is kept; name another file"
        ) from None
    return {*firsts.values(), *lasts.values()}
