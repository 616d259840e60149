"""A console inside the test's own process, and a client for it."""

from contextlib import asynccontextmanager

import aiohttp

from tallyard.console.server import serving
from tallyard.history.journal import Journal
from tallyard.web_guard import Guard


class Console:
    def __init__(self, session):
        self.session = session

    async def get(self, route, expect=200, **query):
        async with self.session.get(f"/api/{route}", params=query) as reply:
            assert reply.status == expect, await reply.text()
            return await reply.json()

    async def error(self, status, route, **query):
        return (await self.get(route, status, **query))["error"]

    async def status_of(self, path, **headers):
        async with self.session.get(path, headers=headers) as reply:
            return reply.status


@asynccontextmanager
async def console_of(*files, kafka=None, guard=None, keep_bytes=1 << 30):
    """Files are read to their end first."""
    async with (
        serving(Journal(kafka, files), guard or Guard(), [0], keep_bytes) as (address, reading),
        aiohttp.ClientSession(address) as session,
    ):
        if kafka is None:
            await reading
        yield Console(session)
