"""What every web server of ours does: loopback by default, a token elsewhere, a Host check."""

import base64
import hmac
import ipaddress
import os
import re
import socket
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tallyard.errors import TallyardError
from tallyard.formats.text import read_text
from tallyard.model.values import excerpt

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "TALLYARD_WEB_TOKEN"
SHORTEST_TOKEN = 16

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::\d{1,5})?", re.ASCII)
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Tallyard: the token is the password"'}


@dataclass(frozen=True)
class Guard:
    """Where a server listens, and whom it answers. It cannot be made open to a network."""

    host: str = LOOPBACK
    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()
    """Further names that a Host header may have; `*` is any."""

    def __post_init__(self) -> None:
        remedy = f"set {TOKEN_VARIABLE} or give --web-token-file"
        if self.token is None and not _is_loopback(self.host):
            raise TallyardError(f"serving on {excerpt(self.host)} needs a token; {remedy}")
        if self.token is None and "*" in self.names:
            raise TallyardError(f"--web-allow-host '*' needs a token; {remedy}")
        if self.token is not None and not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", self.token):
            raise TallyardError(
                f"the web token must be {SHORTEST_TOKEN} or more ASCII characters with no space; "
                "`openssl rand -hex 16` makes one"
            )

    @classmethod
    def from_options(
        cls, host: str = LOOPBACK, token_file: Path | None = None, names: Iterable[str] | None = ()
    ) -> Self:
        """The token is never a flag's value, which any user of the machine could read."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if token_file is not None:
            token = read_text(token_file).strip()
        listed = (name for given in names or () for name in given.replace(",", " ").split())
        return cls(host.strip("[]"), token, frozenset(map(_allowed_name, listed)))

    def middleware(self, open_paths: Collection[str] = ()) -> Middleware:
        """`open_paths` need no token: for probes, which must then tell nothing of the cluster."""

        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not self.answers_to(request.headers.get("Host", "")):
                text = "this server does not go by that name; see --web-allow-host\n"
                return web.Response(status=403, text=text)
            credentials = request.headers.get("Authorization", "")
            if request.path not in open_paths and not self.accepts(credentials):
                text = "give the token: as a bearer token, or as the password of any user\n"
                return web.Response(status=401, text=text, headers=_CHALLENGE)
            return await handler(request)

        return check

    def answers_to(self, host_header: str) -> bool:
        """Refuses other names, since a web page can point its own name at this machine."""
        name = _name_in(host_header)
        if name is None:
            return False
        if _is_loopback(name) or name in self.names or "*" in self.names:
            return True
        own = (self.host.lower(), socket.gethostname().lower())
        return not _is_loopback(self.host) and (_address(name) is not None or name in own)

    def accepts(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, rest = authorization.partition(" ")
        given = rest.strip().encode(errors="replace")
        if scheme.lower() == "basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given, self.token.encode())


@asynccontextmanager
async def guarded(
    app: web.Application, guard: Guard, ports: Sequence[int], open_paths: Collection[str] = ()
) -> AsyncIterator[str]:
    """Serves `app` on the first of `ports` that is free (0 is any), and yields its URL."""
    app.middlewares.insert(0, guard.middleware(open_paths))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await _listen(runner, guard.host, ports)
        host, port = runner.addresses[0][:2]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, ports: Sequence[int]) -> None:
    for port in ports:
        try:
            return await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0) if (error.errno or 0) > 0 else error.strerror
        except UnicodeError:
            cause = "not a host name"
    raise TallyardError(f"cannot listen on {host}:{port}: {cause}; see --web-host and --web-port")


def _allowed_name(given: str) -> str:
    name = given if given == "*" else _name_in(given)
    if name is None:
        raise TallyardError(f"--web-allow-host: {excerpt(given)} is not a host name or `*`")
    return name


def _name_in(host_and_port: str) -> str | None:
    found = _HOST.fullmatch(host_and_port.lower())
    return (found["v6"] or found["name"].removesuffix(".")) if found else None


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return name.lower() == "localhost" if address is None else address.is_loopback
