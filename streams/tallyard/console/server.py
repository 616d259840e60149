"""The console's web server: the page, its API and a health check."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from importlib.resources import files

from aiohttp import web

from tallyard.console.api import Api, failure
from tallyard.console.feed import Feed
from tallyard.console.timeline import Timeline
from tallyard.history.journal import Journal
from tallyard.web_guard import Guard, guarded

_HEADERS = {
    # Trusted Types with no policy: the browser refuses to turn any string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Not from `mimetypes`, which on some systems calls JavaScript plain text.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

_SWITCH_SECONDS = 0.001
"""An answer changes threads dozens of times, and waits so long each time during a rebuild."""


@asynccontextmanager
async def serving(
    journal: Journal, guard: Guard, ports: Sequence[int], keep_bytes: int
) -> AsyncIterator[tuple[str, asyncio.Task[None]]]:
    """Once the journal has proved readable, yields the address and the task that reads on."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    with closing(Timeline(keep_bytes)) as timeline:
        feed = Feed(journal, timeline)
        async with guarded(_application(feed, timeline), guard, ports, ["/health"]) as address:
            reading = asyncio.create_task(feed.run())
            started = asyncio.create_task(feed.started.wait())
            try:
                await asyncio.wait([reading, started], return_when=asyncio.FIRST_COMPLETED)
                if reading.done():
                    reading.result()
                yield address, reading
            finally:
                started.cancel()
                reading.cancel()
                await asyncio.wait([reading, started])


def _application(feed: Feed, timeline: Timeline) -> web.Application:
    async def health(request: web.Request) -> web.Response:
        if feed.gave_up and feed.journal.kafka is not None:
            return web.Response(status=503, text="no longer following the journal\n")
        return web.Response(text="ok\n")

    async def no_such_route(request: web.Request) -> web.Response:
        return failure(404, "no such route; see docs/inspecting.md")

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    # A reader who has moved on should not wait behind the work for views that were left.
    app = web.Application(handler_args={"handler_cancellation": True})
    api = Api(feed, timeline)
    app.add_routes([*api.routes(), *api.private_routes()])
    app.add_routes([web.get("/health", health), web.get("/api/{rest:.*}", no_such_route)])
    for file in (files(__package__) / "page").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/{file.name}"
            app.add_routes([_constant(path, file.read_bytes(), kind)])
    app.on_response_prepare.append(add_headers)
    return app


def _constant(path: str, body: bytes, kind: str) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return web.get(path, handle)
