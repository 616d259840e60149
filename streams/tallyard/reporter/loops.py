"""Ways to run loops that are meant never to end."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from tallyard.client import KafkaUnavailable
from tallyard.kafka.reader import MessagesDeleted, TopicMissing

log = logging.getLogger(__name__)

_RETRY_S, _WARN_EVERY_S = 1.0, 60.0


async def through_outages(loop: Callable[[], Awaitable[None]]) -> None:
    quiet_until = 0.0
    while True:
        try:
            await loop()
        except (KafkaUnavailable, MessagesDeleted, TopicMissing) as error:
            if time.monotonic() >= quiet_until:
                log.warning("%s; trying again", error)
                quiet_until = time.monotonic() + _WARN_EVERY_S
        await asyncio.sleep(_RETRY_S)


async def until_one_fails(*loops: Awaitable[None]) -> None:
    tasks = list(map(asyncio.ensure_future, loops))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
