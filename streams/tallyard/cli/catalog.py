"""The commands as typer builds them, and the names that their options go by as settings."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from tallyard.cli.main import COMMANDS

Command = TyperCommand | TyperGroup
NAMES = tuple(name for group in COMMANDS.values() for name in group)

_PANEL = "Settings (any --some-option is also TALLYARD_SOME_OPTION)"
_common = typer.Typer(add_completion=False)


@_common.command()
def _options_of_every_command(
    config: Annotated[
        Path | None,
        typer.Option(help="Read options from this TOML file.", rich_help_panel=_PANEL),
    ] = None,
    log_format: Annotated[
        Literal["text", "json"],
        typer.Option(help="The format of the log, on standard error.", rich_help_panel=_PANEL),
    ] = "text",
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Also log what libraries do.", rich_help_panel=_PANEL)
    ] = False,
) -> None:
    """Only its signature is used."""


def load(name: str) -> Command:
    """Imports a command, and gives it the common options, and each option its variable."""
    app: typer.Typer = import_module(f"tallyard.cli.{name}{'_' * iskeyword(name)}").app
    command: Any = typer.main.get_command(app)
    for _, leaf in leaves(command, (name,)):
        leaf.params += typer.main.get_command(_common).params
        for key, option in options(leaf).items():
            option.envvar, option.show_envvar = variable(key), False
    loaded: Command = command
    return loaded


def leaves(command: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], TyperCommand]]:
    """The commands that can be run, each with the words that name it."""
    if not isinstance(command, TyperGroup):
        yield path, command
        return
    for name, child in command.commands.items():
        yield from leaves(child, (*path, name))


def options(command: Any) -> dict[str, TyperOption]:
    """By key: `--web-port` has the key `web-port`."""
    found = (option for option in command.params if isinstance(option, TyperOption))
    return {max(option.opts, key=len).lstrip("-"): option for option in found}


def variable(key: str) -> str:
    return f"TALLYARD_{key.upper().replace('-', '_')}"


@cache
def every_command() -> dict[tuple[str, ...], TyperCommand]:
    """Slow, since it imports them all."""
    return {path: leaf for name in NAMES for path, leaf in leaves(load(name), (name,))}


def every_key() -> set[str]:
    return {key for command in every_command().values() for key in options(command)}
