import asyncio
from contextlib import suppress

from rigs.waiting import PATIENCE_SECONDS
from tallyard import cancelling
from tallyard.agents import owner


async def test_an_owner_stops_even_if_a_cancel_is_lost(monkeypatch):
    async def deaf_once(_):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(owner.Owner, "_take_over_and_serve", deaf_once)
    monkeypatch.setattr(cancelling, "_AGAIN_SECONDS", 0.01)
    recovering = owner.Owner(None, 0)
    await asyncio.sleep(0)
    await asyncio.wait_for(recovering.stop(), PATIENCE_SECONDS)
    assert recovering.task.cancelled()
