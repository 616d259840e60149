"""`tallyard kubernetes`"""

import asyncio
import re
from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.web_options import WebAllowHost, WebHost, WebTokenFile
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
        typer.Option(help="Default: $KUBECONFIG, the pod's service account, or ~/.kube/config."),
    ] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")] = None,
    scheduler_name: Annotated[
        str, typer.Option(help="Schedule the pods with this schedulerName.")
    ] = "tallyard",
    pool: Annotated[str, typer.Option(help="The pool that the nodes join.")] = "default",
    node_selector: Annotated[
        str, typer.Option(help="Only nodes with these labels, as in `kubectl get -l`.")
    ] = "",
    lease_namespace: Annotated[
        str, typer.Option(help="The namespace of the Leases for leader election.")
    ] = "kube-system",
    lease_seconds: Annotated[
        int, typer.Option(min=2, max=3600, help="Replace a leader that is silent for this long.")
    ] = 15,
    concurrency: Annotated[
        int, typer.Option(min=1, max=1024, help="How many pods are bound or evicted at once.")
    ] = 32,
    confine_roles: Annotated[
        bool,
        typer.Option(
            "--confine-roles",
            help="Unless a Namespace lists roles, its pods may use only the role of its name.",
        ),
    ] = False,
    ignore_field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Schedule pods that have this unknown field, as in spec.foo; may be repeated.",
        ),
    ] = None,
    web_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve metrics and health on this port.")
    ] = None,
    web_host: WebHost = "127.0.0.1",
    web_token_file: WebTokenFile = None,
    web_allow_host: WebAllowHost = None,
) -> None:
    """Schedule a Kubernetes cluster's pods, with device plug-ins or DRA."""
    _check_name("--scheduler-name", scheduler_name, rf"{_LABEL}(\.{_LABEL})*", 244)
    _check_name("--lease-namespace", lease_namespace, _LABEL, 63)
    if not 0 < len(pool) <= MAX_NAME_LENGTH:
        raise TallyardError(f"--pool: give a name of 1 to {MAX_NAME_LENGTH} characters")

    from tallyard.kubernetes.bridge.server.credentials import find_credentials
    from tallyard.kubernetes.bridge.service import serve
    from tallyard.kubernetes.bridge.term import Settings
    from tallyard.web_guard import Guard

    settings = Settings(
        pool,
        scheduler_name,
        node_selector,
        lease_namespace,
        lease_seconds,
        concurrency,
        confine_roles,
        frozenset(ignore_field or ()),
    )
    web = None
    if web_port is not None:
        web = Guard.from_options(web_host, web_token_file, web_allow_host), web_port
    asyncio.run(serve(kafka, find_credentials(kubeconfig, context), settings, web))


def _check_name(option: str, name: str, pattern: str, length: int) -> None:
    if len(name) > length or not re.fullmatch(pattern, name):
        raise TallyardError(
            f"{option}: {excerpt(name)} is not a Kubernetes name; "
            f"use up to {length} lower-case letters, digits and dashes"
        )
