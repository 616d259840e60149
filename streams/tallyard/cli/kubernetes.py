"""`tallyard kubernetes`"""

import asyncio
import re
from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection
from tallyard.model.values import MAX_NAME_LENGTH, excerpt

app = typer.Typer(add_completion=False)

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


@app.command()
@with_connection
def kubernetes(
    kafka: Connection,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(help="Else $KUBECONFIG, the pod's service account, or ~/.kube/config."),
    ] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")] = None,
    scheduler_name: Annotated[
        str, typer.Option(help="Serve pods with this schedulerName.")
    ] = "tallyard",
    pool: Annotated[str, typer.Option(help="The pool that the nodes join.")] = "default",
    node_selector: Annotated[
        str, typer.Option(help="Only nodes with these labels, as in `kubectl get -l`.")
    ] = "",
    lease_namespace: Annotated[
        str, typer.Option(help="Where the Lease is that makes one bridge the active one.")
    ] = "kube-system",
    lease_seconds: Annotated[
        int, typer.Option(min=2, max=3600, help="A bridge silent so long is replaced.")
    ] = 15,
    concurrency: Annotated[
        int, typer.Option(min=1, max=1024, help="How many pods are written to at once.")
    ] = 32,
) -> None:
    """Schedule a Kubernetes cluster's pods, with device plug-ins or DRA."""
    _check_name("--scheduler-name", scheduler_name, rf"{_LABEL}(\.{_LABEL})*", 244)
    _check_name("--lease-namespace", lease_namespace, _LABEL, 63)
    if not 0 < len(pool) <= MAX_NAME_LENGTH:
        raise TallyardError(f"--pool: give a name of 1 to {MAX_NAME_LENGTH} characters")

    from tallyard.kubernetes.bridge.credentials import find_credentials
    from tallyard.kubernetes.bridge.service import serve
    from tallyard.kubernetes.bridge.term import Settings

    settings = Settings(
        pool, scheduler_name, node_selector, lease_namespace, lease_seconds, concurrency
    )
    asyncio.run(serve(kafka, find_credentials(kubeconfig, context), settings))


def _check_name(option: str, name: str, pattern: str, length: int) -> None:
    if len(name) > length or not re.fullmatch(pattern, name):
        raise TallyardError(
            f"{option}: {excerpt(name)} is not a Kubernetes name; "
            f"use up to {length} lower-case letters, digits and dashes"
        )
