"""`tallyard replay`: recorded history under another policy."""

from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson, Pool, with_journal
from tallyard.cli.output import print_json, progress
from tallyard.cli.show.figures import show_comparison
from tallyard.cli.show.parts import show_each
from tallyard.cli.trial_options import SetOption, trial_of, trials_in
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def replay(
    journal: Journal,
    settings: SetOption = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Roles and settings to try, in the YAML of `apply`."),
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Reset the roles and settings that --policy omits.")
    ] = False,
    pool: Pool = None,
    as_json: AsJson = False,
) -> None:
    """Run recorded history under another policy, keeping each claim's run time, and compare."""
    from tallyard.history.comparison import compare

    if prune and policy is None:
        raise TallyardError("--prune needs --policy")
    trial = trial_of(settings)
    tried = trial if policy is None else trials_in(policy, trial, pool, prune)
    with progress("rounds") as advance:
        comparisons = compare(journal, tried, pool, advance)
    show_each(comparisons, print_json if as_json else show_comparison, apart=not as_json)
