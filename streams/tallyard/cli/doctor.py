"""`tallyard doctor`"""

import asyncio
import os
import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from tallyard.cli import catalog
from tallyard.cli.journal_options import AsJson
from tallyard.cli.options import with_connection
from tallyard.cli.output import console, print_json
from tallyard.cli.settings_file import SettingsFile
from tallyard.errors import TallyardError
from tallyard.formats.human import plain
from tallyard.formats.spelling import suggestion
from tallyard.kafka.connection import Connection
from tallyard.model.record import ENGINE_VERSION
from tallyard.operations.checkup import check_deployment
from tallyard.operations.finding import Finding
from tallyard.operations.rights import User

app = typer.Typer(add_completion=False)

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}
_PINNED = re.compile(r"([\w-]+)==([\w.]+)")
_SECRETS = ("sasl-password", "key-password", "web-token", "schema-registry-auth")


@app.command()
@with_connection
def doctor(
    kafka: Connection,
    context: typer.Context,
    user: Annotated[
        User,
        typer.Option("--as", help="Check that this login has the rights of this kind of user."),
    ] = "worker",
    as_json: AsJson = False,
) -> None:
    """Check settings, versions, the brokers, rights and topics. It changes nothing.

    The exit status is 1 if a check failed; warnings leave it 0.
    """
    findings: list[Finding] = []

    def note(finding: Finding) -> None:
        findings.append(finding)
        if not as_json:
            _show(finding)

    async def check_all() -> None:
        for finding in (*_check_settings(context.params["config"]), *_check_versions()):
            note(finding)
        async for finding in check_deployment(kafka, user):
            note(finding)

    asyncio.run(check_all())
    failed = [finding for finding in findings if finding.status == "failed"]
    if as_json:
        print_json({"healthy": not failed, "findings": findings})
    if failed:
        more = f" (and {len(failed) - 1} more)" * (len(failed) > 1)
        raise TallyardError(f"{failed[0].check}: {failed[0].message}{more}")


def _show(finding: Finding) -> None:
    status = (f"{finding.status:<9}", _STYLES[finding.status])
    line = Text.assemble(status, f"{finding.check:<10}", plain(finding.message))
    if finding.remedy:
        line.append(f"\n{'':<19}-> {plain(finding.remedy)}")
    console.print(line, soft_wrap=True)


def _check_settings(path: Path | None) -> Iterator[Finding]:
    """A command checks only its own part of the file, and no variable's name."""
    given = sorted(name for name in os.environ if name.startswith("TALLYARD_"))
    known = set(map(catalog.variable, (*catalog.every_key(), *_SECRETS)))
    for name in given:
        if name not in known:
            remedy = suggestion(name, known, closeness=0.85) or "unset it"
            yield Finding("settings", "warning", f"{name} is not a setting", remedy)
    try:
        if path is not None:
            file = SettingsFile(path)
            for name in catalog.NAMES:
                file.check_tables(name, catalog.load(name))
            for words, command in catalog.every_command().items():
                file.settings(words, command)
    except TallyardError as error:
        yield Finding.of_fault("settings", error)
    else:
        sources = [*([str(path)] if path else []), *(name for name in given if name in known)]
        yield Finding("settings", "ok", f"from {', '.join(sources) or 'flags and defaults'}")


def _check_versions() -> Iterator[Finding]:
    ours = f"tallyard {metadata.version('tallyard')}, engine {ENGINE_VERSION}"
    yield Finding("versions", "ok", f"{ours}, Python {platform.python_version()}")
    for pin in filter(None, map(_PINNED.fullmatch, metadata.requires("tallyard") or ())):
        try:
            found = metadata.version(pin[1])
        except metadata.PackageNotFoundError:
            found = "missing"
        if found != pin[2]:
            message = f"{pin[1]} is {found}, and only {pin[2]} works"
            yield Finding("versions", "failed", message, f"run `pip install {pin[0]}`")
