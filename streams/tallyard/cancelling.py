"""Makes a cancel arrive, where a library would lose it."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_AGAIN_SECONDS = 2.0


async def uninterrupted(closing: Coroutine[Any, Any, None]) -> None:
    """A cancel is raised once the work has ended. A second one stops waiting for it.

    While aiokafka closes, it cancels its own tasks and awaits them, and would take its caller's
    cancel for theirs.
    """
    task = asyncio.create_task(closing)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def keep_cancelling(task: asyncio.Task[None]) -> None:
    """Until it ends, since a task group that is failing drops a cancel."""
    if task.cancel():
        task.get_loop().call_later(_AGAIN_SECONDS, keep_cancelling, task)
