"""A worker's only routes: `/health`, `/ready` and `/metrics`. Faust's own server never starts."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from tallyard.agents.metrics import Metrics
from tallyard.web_guard import Guard, guarded

DEFAULT_PORT = 6066
_TEXT_FORMAT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@asynccontextmanager
async def serving(
    guard: Guard, port: int | None, metrics: Metrics, why_not_ready: Callable[[bool], list[str]]
) -> AsyncIterator[str]:
    """Yields its URL. With no `port`: the default one, or a free one if that is taken."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(request: web.Request) -> web.Response:
        # A probe needs no token, and without it learns no name of a pool, topic or broker.
        if not (causes := why_not_ready(guard.accepts(request.headers.get("Authorization", "")))):
            return web.Response(text="ready\n")
        return web.Response(status=503, text="".join(f"not ready: {one}\n" for one in causes))

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=await metrics.scrape(), headers=_TEXT_FORMAT)

    app = web.Application()
    app.add_routes(
        [web.get("/health", health), web.get("/ready", ready), web.get("/metrics", scrape)]
    )
    ports = [DEFAULT_PORT, 0] if port is None else [port]
    async with guarded(app, guard, ports, open_paths=("/health", "/ready")) as url:
        yield url
