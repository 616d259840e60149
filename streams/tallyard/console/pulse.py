"""Whether the brokers answer and a worker runs. A quiet journal tells neither."""

import asyncio
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    GroupCoordinatorNotAvailableError,
    KafkaError,
)

from tallyard.console.views import Away
from tallyard.kafka.connection import Connection, close_client

EVERY_SECONDS = 0.5
PATIENCE_SECONDS = 4.0


class Pulse:
    def __init__(self, kafka: Connection) -> None:
        self.away: Away | None = None
        self.workers: int | None = None
        """None if this login may not describe their group. A dead one counts until it times out."""
        self._kafka = kafka

    async def run(self) -> None:
        while True:
            admin = AIOKafkaAdminClient(**self._kafka.client_settings())
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await admin.start()
                while True:
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        self.workers = await self._count_workers(admin)
                    self.away = "workers" if self.workers == 0 else None
                    await asyncio.sleep(EVERY_SECONDS)
            except (KafkaError, OSError):
                self.away, self.workers = "brokers", None
            finally:
                await close_client(admin)
            await asyncio.sleep(EVERY_SECONDS)

    async def _count_workers(self, admin: Any) -> int | None:
        try:
            [response] = await admin.describe_consumer_groups([self._kafka.group])
        except (GroupAuthorizationFailedError, GroupCoordinatorNotAvailableError):
            return None
        [(code, _, _, _, _, members, *_)] = response.groups
        return None if code else len(members)
