"""The options that say which policy to try on recorded work."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from tallyard.errors import TallyardError
from tallyard.history.trial import Trial, check, read_settings, settings_of
from tallyard.model.values import excerpt
from tallyard.operations.policy_file import read_policies

SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A pool setting, as in placement=binpack; a value may be JSON. May be repeated.",
    ),
]


def trial_of(settings: Sequence[str] | None) -> Trial:
    return Trial(read_settings(dict(map(_setting, settings or ()))))


def trials_in(path: str, over: Trial, pool: str | None, prune: bool = False) -> dict[str, Trial]:
    """By pool, what a policy file asks for. The settings of `over` win."""
    trials = {
        each.pool: Trial(
            {**settings_of(each.settings), **over.settings}, each.roles, prune, each.windows or ()
        )
        for each in read_policies(path)
        if pool in (None, each.pool)
    }
    if not trials:
        raise TallyardError(f"{path} has no document for pool {excerpt(pool)}")
    for name, trial in trials.items():
        check(trial, name)
    return trials


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or value in ("", "null"):
        raise TallyardError(f"--set {excerpt(text)}: write NAME=VALUE, as in placement=binpack")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value
