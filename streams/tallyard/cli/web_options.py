"""The options that every command with a web server shares; `web_guard.Guard` takes them."""

from pathlib import Path
from typing import Annotated

import typer

WebHost = Annotated[
    str,
    typer.Option(
        "--web-host",
        envvar="TALLYARD_WEB_HOST",
        help="The address to serve on. Any but loopback needs a token, as in TALLYARD_WEB_TOKEN.",
    ),
]
WebTokenFile = Annotated[
    Path | None,
    typer.Option(
        "--web-token-file", envvar="TALLYARD_WEB_TOKEN_FILE", help="Read the token from this file."
    ),
]
WebAllowHost = Annotated[
    list[str] | None,
    typer.Option(
        "--web-allow-host",
        envvar="TALLYARD_WEB_ALLOW_HOST",
        metavar="NAME",
        help="A further name that clients reach this server by; repeat it for more.",
    ),
]
