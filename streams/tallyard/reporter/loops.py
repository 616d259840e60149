"""Ways to run loops that are meant never to end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from tallyard.client import KafkaUnavailable

log = logging.getLogger(__name__)

_RETRY_S = 1.0


async def through_outages(loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await loop()
        except KafkaUnavailable as error:
            log.warning("%s; trying again", error)
        await asyncio.sleep(_RETRY_S)


async def until_one_fails(*loops: Awaitable[None]) -> None:
    tasks = list(map(asyncio.ensure_future, loops))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
