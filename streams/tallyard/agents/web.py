"""A worker's routes: `/health`, `/ready` and `/metrics`."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tallyard.agents.metrics import Metrics
from tallyard.errors import TallyardError

log = logging.getLogger(__name__)

DEFAULT_PORT = 6066


@asynccontextmanager
async def serving(
    host: str, port: int | None, metrics: Metrics, is_ready: Callable[[], bool]
) -> AsyncIterator[None]:
    """With no `port`: the default one, or a free one if another worker has that."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ready\n") if is_ready() else web.Response(status=503, text="no\n")

    async def scrape(_: web.Request) -> web.Response:
        body = generate_latest(metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    routes = web.Application()
    routes.add_routes(
        [web.get("/health", health), web.get("/ready", ready), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(routes, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await _listen(runner, host, [DEFAULT_PORT, 0] if port is None else [port])
        log.info("metrics are at http://%s:%d/metrics", *runner.addresses[0][:2])
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, ports: list[int]) -> None:
    for port in ports:
        try:
            return await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    raise TallyardError(f"cannot listen on {host}:{port}: {cause}; see --web-host and --web-port")
