"""The options that every command with a web server shares; `web_guard.Guard` takes them."""

from pathlib import Path
from typing import Annotated

import typer

WebHost = Annotated[
    str,
    typer.Option(
        "--web-host",
        help="The address to serve on. Any but loopback needs a token, as in TALLYARD_WEB_TOKEN.",
    ),
]
WebTokenFile = Annotated[
    Path | None,
    typer.Option("--web-token-file", help="Read the token from this file."),
]
WebAllowHost = Annotated[
    list[str] | None,
    typer.Option(
        "--web-allow-host",
        metavar="NAME",
        help="Another host name that clients may use for this server; may be repeated.",
    ),
]
