"""Runs one subcommand's typer app."""

from importlib import import_module
from keyword import iskeyword

import typer


def run(name: str, arguments: list[str]) -> None:
    app: typer.Typer = import_module(f"tallyard.cli.{name}{'_' * iskeyword(name)}").app
    typer.main.get_command(app).main(arguments, prog_name=f"tallyard {name}")
