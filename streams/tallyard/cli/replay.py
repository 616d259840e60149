"""`tallyard replay`: recorded history under other settings."""

import json
from typing import Annotated, Any

import typer

from tallyard.cli.journal_options import AsJson, Pool, with_journal
from tallyard.cli.output import print_json, progress
from tallyard.cli.show.figures import show_comparison
from tallyard.cli.show.parts import show_each
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.model.values import excerpt

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def replay(
    journal: Journal,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="A pool setting, as in placement=binpack; a value may be JSON. May be repeated.",
        ),
    ] = None,
    pool: Pool = None,
    as_json: AsJson = False,
) -> None:
    """Run recorded history under other settings, keeping each claim's run time, and compare."""
    from tallyard.history.comparison import compare

    changed = dict(map(_setting, settings or ()))
    with progress("rounds") as advance:
        comparisons = compare(journal, changed, pool, advance)
    show_each(comparisons, print_json if as_json else show_comparison, apart=not as_json)


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or value in ("", "null"):
        raise TallyardError(f"--set {excerpt(text)}: write NAME=VALUE, as in placement=binpack")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value
